//! A whole Debian host, with the package installed as an operator would.

use crate::{Cgroup, Lab, ms, outside, pathctl, shell, wait_until};
use serde_json::Value;
use std::path::Path;

const REBOOTED: &str = "/var/tmp/rebooted";

/// The file of this build's package, or of a later version of it.
pub fn package(is_later: bool) -> String {
    let (folder, suffix) = (outside(&std::env::var("PACKAGES").unwrap()), if is_later { ".1" } else { "" });
    format!("{folder}/pathwarden_{}{suffix}_amd64.deb", env!("CARGO_PKG_VERSION"))
}

#[track_caller]
pub fn show(name: &str) -> Value {
    pathctl(&format!("show --json {name}")).json()
}

/// Waits until a path is in `state`, and returns its cgroup, which is the root if it has none.
#[track_caller]
pub fn await_state(name: &str, state: &str) -> Cgroup {
    let mut path = Value::Null;
    wait_until(&format!("{name} is {state}"), ms(60_000), || {
        path = serde_json::from_str(&pathctl(&format!("show --json {name}")).stdout).unwrap_or_default();
        path["state"] == state
    });
    Cgroup::at(path["cgroup"].as_str().unwrap_or_default())
}

/// When this is dropped, the agent and the units named `test-*` are stopped, and its settings removed.
pub struct Host {
    pub lab: Lab,
}

impl Host {
    pub fn start() -> Self {
        let host = Self::as_it_is();
        shell(&format!("command -v pathctl || dpkg -i {}; systemctl start pathwarden", package(false)));
        host
    }

    pub fn as_it_is() -> Self {
        Self { lab: Lab::without_controllers() }
    }

    /// Runs a command line as the service `test-NAME`.
    pub fn service(&self, name: &str, line: &str) {
        shell(&format!("systemd-run --quiet --collect --unit test-{name} -p StandardOutput=null {line}"));
    }

    /// Each test is then run again, so only the first of a boot may do this.
    pub fn reboot(self) -> ! {
        shell(&format!("touch {REBOOTED} /run/guest/reboot; kill -s RTMIN+21 1; systemctl reboot"));
        loop {
            std::thread::park();
        }
    }

    pub fn has_rebooted() -> bool {
        Path::new(REBOOTED).exists()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                shell(
                    "journalctl --unit pathwarden --lines 25 --output cat; pathctl status || true; pathctl list || true"
                )
            );
        }
        shell("systemctl stop pathwarden 'test-*' 'libpod-*' nginx || true");
    }
}
