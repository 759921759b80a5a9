# Each node's BMC. See values-redfish.yaml.
# Quote each password: YAML gives !, & and # a meaning of their own.
defaults: {username: fence, password: "change-me", caFile: /etc/bmc/ca.crt}
nodes:
  worker-7: {address: "https://bmc-7.example.com/redfish/v1/Systems/1"}
  # The BMC alone will do, if it has one system.
  worker-8: {address: "https://bmc-8.example.com"}
  worker-9: {address: "https://bmc-9.example.com", password: "another", insecureSkipVerify: true}
