//! The shipped manifest and image, with a real API server, scheduler, kubelet and containerd.

use super::prepared;
use pathwarden_tests::*;
use serde_json::{Value, json};

const TEMPLATE: &str =
    "[template.half]\ncpu.reserve = '60ms/100ms'\ncpu.algorithm = 'hard'\nnamespaces = ['default']";

fn kubectl(line: &str) -> String {
    shell(&format!("kubectl --kubeconfig /root/.kube/config {line}"))
}

fn get(what: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("get {what} --output json"))).unwrap()
}

#[track_caller]
fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    wait_until(what, ms(600_000), || condition() || (std::thread::sleep(ms(5000)), false).1);
    println!("{what}");
}

/// Starts a pod that picks the template, and asks the cluster for `millicpus`.
fn start_pod(name: &str, millicpus: u32, script: &str) {
    let container = json!({
        "name": "main", "image": "sleeper", "imagePullPolicy": "Never", "command": ["sh", "-c", script],
        "resources": { "limits": { "pathwarden.io/millicpus": millicpus } },
    });
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": { "name": name, "annotations": { "pathwarden.io/template": "half" } },
        "spec": { "hostNetwork": true, "terminationGracePeriodSeconds": 1, "containers": [container] },
    });
    std::fs::write("/run/pod.json", pod.to_string()).unwrap();
    kubectl("create --validate=false --filename /run/pod.json");
}

fn await_running(name: &str) {
    eventually(&format!("{name} runs"), || get(&format!("pod {name}"))["status"]["phase"] == "Running");
}

fn is_active(pod: &str) -> bool {
    pathctl(&format!("show half@default@{pod}")).stdout.contains(" active")
}

#[test]
fn annotated_pods_get_their_reservation_and_one_that_does_not_fit_stays_pending() {
    let _host = Host::as_it_is();
    // Only for pathctl. The agent is the DaemonSet's.
    shell(&format!(
        "dpkg-deb --extract {} /run/package; cp /run/package/usr/bin/pathctl /usr/local/bin",
        package(false)
    ));
    let top = outside(env!("CARGO_MANIFEST_DIR"));
    shell(&format!("{top}/kernel/fleet/cluster.sh {} {}", prepared("cluster"), prepared("images")));
    kubectl(&format!("apply --filename {top}/../packaging/kubernetes/pathwarden.yaml"));
    let offer = || get("nodes")["items"][0]["status"]["allocatable"]["pathwarden.io/millicpus"].clone();
    eventually("the node offers its CPU", || offer() == "1800");
    assert_eq!(scheduler(), None);

    std::fs::write("/run/patch.json", json!({ "data": { "half.toml": TEMPLATE } }).to_string()).unwrap();
    kubectl("--namespace pathwarden patch configmap pathwarden --patch-file /run/patch.json");
    eventually("the template is there", || {
        pathctl("reload").status == Some(0) && pathctl("list").stdout.contains("half")
    });
    // Three would fit the sum, and not the two CPUs.
    eventually("the offer is lowered", || offer() == "1799");

    start_pod("first", 600, "while :; do :; done");
    start_pod("second", 600, "sleep infinity");
    start_pod("third", 600, "sleep infinity");
    start_pod("greedy", 0, "sleep infinity");
    ["first", "second", "greedy"].into_iter().for_each(await_running);
    assert!(is_active("first") && is_active("second") && !is_active("greedy"));
    assert!(
        pathctl("status").succeeded().contains("pod default/greedy has no path: template \"half\" needs")
    );
    let third = get("pod third");
    assert!(
        third["status"]["phase"] == "Pending"
            && third.to_string().contains("Insufficient pathwarden.io/millicpus"),
        "{third:#}"
    );
    let first = await_state("half@default@first", "active");
    assert_near("its share", &shares(&[&first], ms(5000)), &[0.6], 0.06);
    assert!(pathctl("create named pod=default/gre* limit.threads.max=99").succeeded().contains("kubepods"));
    assert_eq!(await_state("named", "unreserved").read("pids.max"), "99\n");

    // With the agent gone, reservations hold and pods start.
    let attachments = shell("cat /sys/kernel/sched_ext/enable_seq");
    let place = |system: &str| {
        let patch =
            json!({ "spec": { "template": { "spec": { "nodeSelector": { "kubernetes.io/os": system } } } } });
        kubectl(&format!("--namespace pathwarden patch daemonset pathwarden --patch '{patch}'"));
    };
    place("none");
    eventually("the agent has gone", || pathctl("status").status == Some(3));
    kubectl("delete pod second");
    await_running("third");
    assert_near("without the agent", &shares(&[&first], ms(5000)), &[0.6], 0.06);
    place("linux");
    eventually("the pod that waited has its path", || is_active("third"));
    assert!(is_active("first") && !is_active("second"));
    assert_eq!(shell("cat /sys/kernel/sched_ext/enable_seq"), attachments);
    pathctl("off").succeeded();
    eventually("nothing more is offered", || offer() == "1200");
}
