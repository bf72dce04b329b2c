apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
clusterDNS: [10.200.0.1]
clusterDomain: cluster.local
# It fails rather than change a setting of the kernel.
protectKernelDefaults: true
# If the host runs out of memory, the cluster goes first.
oomScoreAdj: 500
failSwapOn: false
makeIPTablesUtilChains: false
# The disk is the host's, however full, and no image could be pulled again.
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
imageGCHighThresholdPercent: 100
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
