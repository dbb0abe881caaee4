//! This module sorts first, so it has a clean host, and may reboot it.

use pathwarden_tests::*;

#[test]
fn the_getting_started_guide_works_and_what_it_made_survives_a_reboot() {
    let host = Host::as_it_is();
    if Host::has_rebooted() {
        assert_eq!(await_state("web", "active").name(), "/system.slice/nginx.service");
        assert_eq!(show("batch")["state"], "unbound");
        shell("systemctl disable nginx");
        return;
    }
    shell(&format!(
        "mkdir -p /root/target/deb; cp {} /root/target/deb; systemctl enable --now nginx",
        package(false)
    ));
    shell(
        "systemd-run --quiet --unit test-visitor bash -c 'while curl -s localhost >/dev/null; do sleep 0.1; done'",
    );
    let guide = include_str!("../../../docs/getting-started.md");
    for block in guide.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("toml", text) => host.lab.configure("batch.toml", text),
            ("sh", lines) => {
                // The package is built outside, and `top` has a terminal in its own tests.
                let lines =
                    lines.lines().filter(|line| !line.starts_with("make") && !line.contains("pathctl top"));
                lines
                    .for_each(|line| drop(shell(&format!("cd /root; {}", line.trim_start_matches("sudo ")))));
            }
            _ => {}
        }
    }
    assert_eq!(show("web")["state"], "active");
    let calls =
        include_str!("../../../docs/api.md").split("```sh").nth(1).unwrap().split("```").next().unwrap();
    assert!(shell(calls).contains(r#""released":["cache"]"#));
    host.reboot();
}
