# Health checks for Argo CD:
#   kubectl -n argocd patch configmap argocd-cm --patch-file argo-cd-health.yaml
data:
  # A cycle can take days, and a sync must not wait for it, so one that is under way is healthy.
  resource.customizations.health.stable.example.com_NodeRefresh: |
    local status, conditions = obj.status or {}, {}
    for _, each in ipairs(status.conditions or {}) do conditions[each.type] = each end
    local function says(health, kind)
      return {status = health, message = (conditions[kind] or {}).message or ""}
    end
    local function holds(kind) return (conditions[kind] or {}).status == "True" end
    if (status.observedGeneration or 0) < obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for node-refresh to see this spec"}
    end
    if holds("Degraded") then return says("Degraded", "Degraded") end
    return says("Healthy", "Progressing")

  # A hold is healthy once its node is drained, and an action once it is complete.
  resource.customizations.health.nodekeeper.io_NodeMaintenance: |
    local status, conditions = obj.status or {}, {}
    for _, each in ipairs(status.conditions or {}) do conditions[each.type] = each end
    local function says(health, kind)
      return {status = health, message = (conditions[kind] or {}).message or ""}
    end
    local function holds(kind) return (conditions[kind] or {}).status == "True" end
    if (status.observedGeneration or 0) < obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for node-refresh to see this spec"}
    end
    if holds("Stalled") then return says("Degraded", "Stalled") end
    if status.phase == "Failed" then return says("Degraded", "Progressing") end
    if status.phase == "Held" or status.phase == "Complete" then
      return says("Healthy", "Progressing")
    end
    return says("Progressing", "Progressing")

  resource.customizations.health.example.com_MyApp: |
    local status, conditions = obj.status or {}, {}
    for _, each in ipairs(status.conditions or {}) do conditions[each.type] = each end
    local function says(health, kind)
      return {status = health, message = (conditions[kind] or {}).message or ""}
    end
    local function holds(kind) return (conditions[kind] or {}).status == "True" end
    if (status.observedGeneration or 0) < obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for myapp-operator to see this spec"}
    end
    if holds("Ready") then return says("Healthy", "Ready") end
    if holds("Progressing") then return says("Progressing", "Ready") end
    return says("Degraded", "Ready")
