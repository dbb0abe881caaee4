#!/usr/bin/env bash
# cluster.sh PROGRAMS IMAGES: starts a cluster of one node. Its address is that of its own API service.
set -euo pipefail

cp "$1"/kube* /usr/local/bin
mkdir -p /etc/kubernetes /etc/cni/net.d /root/.kube
cd /etc/kubernetes
ip link add cluster type dummy
ip address add 192.0.2.1/24 dev cluster
ip link set cluster up
openssl req -x509 -newkey rsa:2048 -noenc -keyout key -out certificate -subj /CN=cluster -addext subjectAltName=IP:192.0.2.1 2>/dev/null
echo 'secret,admin,0,system:masters' >tokens
cat >/root/.kube/config <<-EOF
	---
	{apiVersion: v1, kind: Config, current-context: here,
	 clusters: [{name: here, cluster: {server: 'https://192.0.2.1', certificate-authority: $PWD/certificate}}],
	 users: [{name: admin, user: {token: secret}}], contexts: [{name: here, context: {cluster: here, user: admin}}]}
EOF
cat >kubelet <<-EOF
	---
	{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupDriver: systemd, resolvConf: '',
	 containerRuntimeEndpoint: 'unix:///run/containerd/containerd.sock', makeIPTablesUtilChains: false}
EOF
echo '{"cniVersion": "1.0.0", "name": "none", "plugins": [{"type": "loopback"}]}' >/etc/cni/net.d/none.conflist
cat >/etc/containerd/config.toml <<-EOF
	version = 2
	[plugins."io.containerd.grpc.v1.cri"]
	sandbox_image = "sleeper:latest"
	cni.bin_dir = "/usr/lib/cni"
	containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true }
EOF

start() {
	systemd-run --quiet --unit "test-$1" --same-dir -p Restart=on-failure "$@"
}
start etcd --data-dir /run/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address 192.0.2.1 \
	--service-cluster-ip-range 192.0.2.0/24 --tls-cert-file certificate --tls-private-key-file key \
	--service-account-issuer https://192.0.2.1 --service-account-key-file key --service-account-signing-key-file key \
	--token-auth-file tokens --authorization-mode RBAC --allow-privileged
systemctl start containerd
for image in "$2"/*.tar; do ctr --namespace k8s.io images import "$image"; done
timeout 600 bash -c 'until curl --silent --fail --cacert certificate https://192.0.2.1/readyz; do sleep 5; done'
client=(--kubeconfig /root/.kube/config)
start kube-controller-manager "${client[@]}" --leader-elect=false --secure-port 0 --root-ca-file certificate \
	--controllers daemonset,serviceaccount,root-ca-cert-publisher,nodelifecycle
start kube-scheduler "${client[@]}" --leader-elect=false --secure-port 0
start kubelet "${client[@]}" --config kubelet --node-ip 192.0.2.1
