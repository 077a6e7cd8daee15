# shellcheck shell=bash
# Helm and Prometheus, and a Kubernetes API server with nothing behind it.

# conda-forge's build lacks promtool, and installing Debian's would start it as a service.
unpack_prometheus() {
    mkdir "$1"
    cd "$1" || return
    apt-get -qq download prometheus 2>/dev/null || {
        apt_get update
        apt-get -qq download prometheus
    }
    dpkg-deb --extract prometheus_*.deb .
    rm prometheus_*.deb
}

# Sets HELM, PROMETHEUS and PROMTOOL.
need_chart_tools() {
    cached "$CACHE/helm" conda_install "$CACHE/helm" kubernetes-helm
    cached "$CACHE/prometheus" unpack_prometheus "$CACHE/prometheus"
    export HELM=$CACHE/helm/bin/helm
    export PROMETHEUS=$CACHE/prometheus/usr/bin/prometheus PROMTOOL=$CACHE/prometheus/usr/bin/promtool
}

# kube PATH [CURL_OPTION...]
kube() {
    curl --silent --show-error --fail-with-body --noproxy '*' --cacert certs/apiserver.crt \
        --oauth2-bearer "$KUBE_TOKEN" --header 'Content-Type: application/yaml' "$KUBE_URL$1" "${@:2}"
}

# Runs in an empty folder, and points Helm at the server.
start_kubernetes() {
    local bin=$CACHE/kubernetes/bin etcd port
    need curl curl
    need openssl openssl
    cached "$CACHE/kubernetes" conda_install "$CACHE/kubernetes" kubernetes-server etcd
    etcd=http://127.0.0.1:$(free_port) port=$(free_port)
    KUBE_URL=https://127.0.0.1:$port KUBE_TOKEN=$(openssl rand -hex 16)
    echo "$KUBE_TOKEN,admin,admin,system:masters" >tokens.csv
    openssl ecparam -name prime256v1 -genkey -noout -out accounts.key

    launch etcd KILL "$bin/etcd" --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
        --listen-peer-urls "http://127.0.0.1:$(free_port)"
    launch apiserver KILL "$bin/kube-apiserver" --etcd-servers "$etcd" --cert-dir certs \
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" \
        --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
        --token-auth-file tokens.csv --service-account-issuer "$KUBE_URL" \
        --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
    # Or the shell would report their end.
    disown -a
    await apiserver kube /readyz

    export KUBECONFIG=$PWD/kubeconfig
    install -m 600 /dev/stdin "$KUBECONFIG" <<END
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "$KUBE_URL", certificate-authority: certs/apiserver.crt}}]
users: [{name: admin, user: {token: "$KUBE_TOKEN"}}]
END
}

# stand_in GROUP VERSION KIND: lets the server accept an operator's objects, whatever their fields.
stand_in() {
    local crds=/apis/apiextensions.k8s.io/v1/customresourcedefinitions
    kube $crds --data-binary @- >/dev/null <<END
metadata: {name: ${3,,}s.$1}
spec:
  group: $1
  scope: Namespaced
  names: {kind: $3, plural: ${3,,}s}
  versions:
    - name: $2
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
END
    await apiserver kube "/apis/$1/$2/${3,,}s"
}
