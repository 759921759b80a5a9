# Values of this subchart beyond those in service.yaml.
{}
