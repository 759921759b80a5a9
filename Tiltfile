# tilt up                    all five services, on a local cluster
# tilt up -- oos-operator    only those named

SERVICES = ['taint-preserver', 'ds-taint-manager', 'oos-operator', 'node-refresh', 'myapp-operator']
NAMESPACE = 'nodekeeper'

config.define_string_list('services', args=True)
chosen = config.parse().get('services') or SERVICES
for name in chosen:
    if name not in SERVICES:
        fail('no service is called %r: choose from %s' % (name, ', '.join(SERVICES)))

values = []
for name in SERVICES:
    values += ['%s.enabled=%s' % (name, str(name in chosen).lower()), '%s.replicas=1' % name]
manifests = decode_yaml_stream(helm('helm/nodekeeper', 'nodekeeper', NAMESPACE, set=values))
for manifest in manifests:
    if manifest['kind'] == 'Deployment':
        # Live update writes into the container.
        container = manifest['spec']['template']['spec']['containers'][0]
        container['securityContext']['readOnlyRootFilesystem'] = False
manifests.append({'apiVersion': 'v1', 'kind': 'Namespace', 'metadata': {'name': NAMESPACE}})
k8s_yaml(encode_yaml_stream(manifests))

for name in chosen:
    package = name.replace('-', '_')
    source = 'services/%s/%s' % (name, package)
    docker_build(
        'localhost/nodekeeper/' + name,
        '.',
        target='development',
        build_args={'SERVICE': name},
        only=['requirements.lock', 'libs/common/nodekeeper_common', source],
        live_update=[
            sync('libs/common/nodekeeper_common', '/app/nodekeeper_common'),
            sync(source, '/app/' + package),
        ],
    )
    k8s_resource(name, resource_deps=['uncategorized'], labels=['controllers'])

if config.tilt_subcommand == 'down':
    # Tilt runs no Helm hooks, and a finalizer without its controller blocks deletions.
    kubectl = ['kubectl', '--context', k8s_context(), '--namespace', NAMESPACE]
    local(kubectl + ['delete', 'deployment', '--ignore-not-found', '--cascade=foreground'] + chosen)
    local(['make', 'setup'])
    if 'myapp-operator' in chosen:
        webhooks = ['mutatingwebhookconfiguration/myapp-mutator', 'validatingwebhookconfiguration/myapp-validator']
        local(kubectl + ['delete', '--ignore-not-found'] + webhooks)
    # On Tilt's context, which need not be the kubeconfig's current one.
    script = '''set -e; config=$(mktemp); trap 'rm "$config"' EXIT
        kubectl --context "$CONTEXT" config view --minify --flatten >"$config"
        for name in "$@"; do ".venv/bin/$name" cleanup --kubeconfig "$config"; done'''
    env = {'CONTEXT': k8s_context(), 'CONFIGMAP_NAMESPACE': NAMESPACE}
    local(['sh', '-c', script, 'cleanup'] + chosen, env=env, echo_off=True)
