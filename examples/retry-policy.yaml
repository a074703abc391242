# muster config apply -f examples/config.yaml
# muster retry-policy create --file examples/retry-policy.yaml
# muster queue update default --retry-policy patient
apiVersion: armadaproject.io/v1beta1
kind: RetryPolicy
name: patient
retryLimit: 3
defaultAction: Fail
rules:
  - action: Retry
    onCategory: temporary
  - action: Retry
    onCategory: oom
    mutate:
      resources:
        memory: {factor: 1.5}
  - action: Retry
    onCategory: internal
    onSubcategory: lease-expired
