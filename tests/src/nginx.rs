//! Debian's nginx, serving one page.

use crate::{Cgroup, Process, ms, shell, wait_until};

pub const PORT: u16 = 8080;
pub const ADDRESS: &str = "127.0.0.1:8080";

const SETTINGS: &str = "
daemon off; worker_processes 2; user root; pid /run/nginx.pid;
events {}
http {
    access_log off; keepalive_requests 1000000;
    client_body_temp_path /run; proxy_temp_path /run; fastcgi_temp_path /run; uwsgi_temp_path /run; scgi_temp_path /run;
    server { listen 8080; listen [::]:8080; root /run/www; }";

/// Its `/page` has 4,096 bytes.
pub fn start(cgroup: &Cgroup) -> Process {
    start_with(cgroup, "")
}

/// `more` goes in its `http` block.
pub fn start_with(cgroup: &Cgroup, more: &str) -> Process {
    std::fs::write("/run/nginx.conf", format!("{SETTINGS}{more}}}")).unwrap();
    shell("mkdir -p /run/www; head -c 4096 /dev/zero >/run/www/page");
    let nginx = cgroup.script("exec $WEB_SERVER -e /run/nginx.log -c /run/nginx.conf");
    wait_until("nginx listens", ms(600_000), || std::net::TcpStream::connect(ADDRESS).is_ok());
    nginx
}

/// The requests a second in a report of wrk's.
pub fn request_rate(report: &str) -> f64 {
    assert!(!report.contains("Non-2xx"), "{report}");
    report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok()).unwrap()
}
