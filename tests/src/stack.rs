//! Debian's nginx, php-fpm and PostgreSQL as three domains, and clients for them.

use crate::{Agent, Cgroup, Process, fetched, ms, nginx, now, pathctl, postgres, shell, wait_until};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub const DOMAINS: [&str; 3] = ["nginx", "php", "postgres"];
pub const ALICE: u16 = 8081;
pub const BOB: u16 = 8082;
pub const CAROL: u16 = 8083;
pub const WORKERS: usize = 6;

/// `/fresh` makes a connection to php-fpm for each request. `/pooled` keeps one, and with it a worker, for a while.
const SITE: &str = "
upstream pool { server unix:/run/php.sock; keepalive 1; keepalive_timeout 50ms; }
server {
    listen 8081; listen 8082; listen 8083; root /run/www; client_body_buffer_size 1m; error_log /dev/null;
    fastcgi_param SCRIPT_FILENAME /run/www/work.php; fastcgi_param QUERY_STRING $query_string;
    fastcgi_param REQUEST_METHOD $request_method; fastcgi_param CONTENT_LENGTH $content_length;
    location /fresh { fastcgi_pass unix:/run/php.sock; }
    location /pooled { fastcgi_pass pool; fastcgi_keep_conn on; }
}";

/// Each worker keeps its connection to the database.
const SCRIPT: &str = r#"<?php
$digest = crc32(file_get_contents('php://input'));
for ($left = (int) $_GET['loops']; $left > 0; $left--) $digest ^= $left;
$database = pg_pconnect('host=127.0.0.1 user=nobody dbname=postgres sslmode=disable gssencmode=disable');
$rows = pg_fetch_result(pg_query($database, 'SELECT count(*) FROM generate_series(1, ' . (int) $_GET['rows'] . ')'), 0, 0);
header('Content-Length: ' . strlen($rows));
echo $rows;
"#;

fn start_php(cgroup: &Cgroup) -> Process {
    let root = fetched("php8.4-fpm,php8.4-pgsql");
    std::fs::write("/run/www/work.php", SCRIPT).unwrap();
    let settings = format!(
        "error_log = /run/php.log\nlog_level = error\n[www]\nlisten = /run/php.sock\npm = static\npm.max_children = {WORKERS}\n"
    );
    std::fs::write("/run/php.conf", settings).unwrap();
    let server = cgroup.script(&format!(
        "rm -f /run/php.sock; exec {root}/run usr/sbin/php-fpm8.4 -n -F -R -y /run/php.conf -d display_errors=0 \
        -d extension=$(echo {root}/usr/lib/php/*/pgsql.so) -d pgsql.auto_reset_persistent=1"
    ));
    let works =
        || Client::to(ALICE).and_then(|mut client| client.ask("/fresh?loops=0&rows=1", 0)).ok() == Some(200);
    wait_until("the stack answers", ms(600_000), works);
    server
}

pub struct Stack {
    pub cgroups: [Cgroup; 3],
    _servers: [Process; 3],
}

impl Stack {
    pub fn start() -> Self {
        let cgroups = DOMAINS.map(Cgroup::make);
        let servers =
            [nginx::start_with(&cgroups[0], SITE), postgres::start(&cgroups[2]), start_php(&cgroups[1])];
        Self { cgroups, _servers: servers }
    }

    /// Makes the domains, and the three tenants. Connections that are older have no path, so the workers are renewed.
    pub fn declare(&self, agent: &Agent) {
        agent.path("nginx", "domain.kind=multiplexed domain.edge.php.unix=true domain.undeclared=refuse");
        agent.path("php", "domain.kind=dedicated domain.edge.postgres.port=5432 domain.undeclared=refuse");
        agent.path("postgres", "domain.kind=dedicated domain.undeclared=refuse");
        for (name, port) in [("alice", ALICE), ("bob", BOB), ("carol", CAROL)] {
            pathctl(&format!("create {name} client.listen=tcp/{port}")).succeeded();
        }
        let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_port > 0";
        shell(&postgres::command(&format!("psql -h /tmp -c '{end}' postgres")));
        Self::warm();
    }

    /// Has each worker connect to the database.
    pub fn warm() {
        press(&[Load::new(ALICE, "/fresh?loops=100000&rows=1", WORKERS)], ms(300));
    }

    pub fn usage(&self) -> Duration {
        self.cgroups.iter().map(Cgroup::usage).sum()
    }
}

/// One connection that is kept alive.
pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn to(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(ms(60_000)))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, target: &str, body_bytes: usize) -> io::Result<()> {
        let method = if body_bytes > 0 { "POST" } else { "GET" };
        let mut request =
            format!("{method} {target} HTTP/1.1\r\nHost: a\r\nContent-Length: {body_bytes}\r\n\r\n")
                .into_bytes();
        request.resize(request.len() + body_bytes, b'x');
        self.0.get_mut().write_all(&request)
    }

    /// Returns the status.
    pub fn hear(&mut self) -> io::Result<u16> {
        let head = (&mut self.0).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head = head.collect::<io::Result<Vec<_>>>()?;
        let number = |start: &str| {
            head.iter().find_map(|line| line.strip_prefix(start)?.split(' ').next()?.parse().ok())
        };
        let (status, length) =
            number("HTTP/1.1 ").zip(number("Content-Length: ")).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.0.read_exact(&mut vec![0; length])?;
        Ok(status as u16)
    }

    pub fn ask(&mut self, target: &str, body_bytes: usize) -> io::Result<u16> {
        self.send(target, body_bytes).and_then(|()| self.hear())
    }
}

#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub port: u16,
    pub target: &'a str,
    pub clients: usize,
    pub body_bytes: usize,
    /// Each client asks this often, and at once while it is behind.
    pub every: Duration,
    /// After each answer.
    pub pause: Duration,
}

impl<'a> Load<'a> {
    pub fn new(port: u16, target: &'a str, clients: usize) -> Self {
        Self { port, target, clients, body_bytes: 0, every: Duration::ZERO, pause: Duration::ZERO }
    }

    fn run(&self, is_over: &AtomicBool) -> Vec<Duration> {
        // The clients stand for other machines, which the load does not slow.
        crate::be_realtime(true);
        let (mut client, mut times) = (Client::to(self.port).unwrap(), Vec::new());
        let mut due = now();
        while !is_over.load(Relaxed) {
            let asked = now();
            match client.ask(self.target, self.body_bytes).unwrap() {
                200 => times.push(now() - asked),
                _ => std::thread::sleep(ms(5)),
            }
            due += self.every;
            std::thread::sleep(due.saturating_sub(now()).max(self.pause));
        }
        times
    }
}

/// Runs `loads` together for `span`. Returns for each how long its requests took, of those that succeeded.
pub fn press(loads: &[Load], span: Duration) -> Vec<Vec<Duration>> {
    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let start = |load| scope.spawn(move || Load::run(load, is_over));
        let clients: Vec<Vec<_>> =
            loads.iter().map(|load| (0..load.clients).map(|_| start(load)).collect()).collect();
        std::thread::sleep(span);
        is_over.store(true, Relaxed);
        clients
            .into_iter()
            .map(|all| all.into_iter().flat_map(|client| client.join().unwrap()).collect())
            .collect()
    })
}

/// Two tenants' requests are charged as they cost alone, and little is left to the domains.
pub fn check_attribution(stack: &Stack, agent: &Agent, route: &str, body_bytes: usize, span: Duration) {
    const TURNS: u32 = 5;

    let targets = [format!("/{route}?loops=5000&rows=100"), format!("/{route}?loops=40000&rows=3000")];
    let loads = [
        Load { body_bytes, ..Load::new(ALICE, &targets[0], 2) },
        Load { body_bytes: body_bytes / 2, ..Load::new(BOB, &targets[1], 2) },
    ];
    // They take turns, so that on the real clock a change in the host's speed falls on both.
    let mut spent = [(Duration::ZERO, 0); 2];
    for at in [0, 1].repeat(TURNS as usize) {
        let before = stack.usage();
        spent[at].1 += press(&[loads[at]], span / 2 / TURNS)[0].len();
        spent[at].0 += stack.usage() - before;
    }
    let alone = spent.map(|(time, served)| time.as_secs_f64() / served as f64);

    let read = || {
        let ledger =
            ["alice", "bob", "nginx", "php", "postgres"].map(|name| agent.usage(name, "cpu_usage_seconds"));
        (ledger, stack.usage().as_secs_f64())
    };
    let (before, served, after) = (read(), press(&loads, span), read());
    let [alice, bob, own @ ..]: [f64; 5] = std::array::from_fn(|at| after.0[at] - before.0[at]);
    let (total, due) = (after.1 - before.1, [0, 1].map(|at| alone[at] * served[at].len() as f64));
    let (attributed, split) = ((alice + bob) / total, [alice, bob].map(|time| time / (alice + bob)));
    let against_alone = [0, 1].map(|at| split[at] / (due[at] / (due[0] + due[1])));
    let what = format!(
        "{route} with {body_bytes} bytes: {attributed:.3} attributed, {against_alone:.3?}, left {own:.4?}"
    );
    println!("{what}");
    assert!(attributed >= 0.9, "{what}");
    crate::assert_near(&what, &against_alone, &[1.0; 2], 0.1);
    crate::assert_near(
        "paths and domains, against the cgroups",
        &[(alice + bob + own.iter().sum::<f64>()) / total],
        &[1.0],
        0.02,
    );
}
