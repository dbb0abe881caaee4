use crate::{Cgroup, Process, ms, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};

const LOG: &str = "/run/agent.log";

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.status, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn failed(self, status: i32, cause: &str) {
        assert!(
            self.status == Some(status) && self.stderr.contains(cause),
            "expected {status} and {cause:?}: {self:#?}"
        );
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.succeeded()).unwrap()
    }
}

/// Runs `pathctl` with `line`, split at spaces.
pub fn pathctl(line: &str) -> Outcome {
    Outcome::of(Command::new("pathctl").args(line.split_whitespace()))
}

/// Sends one varlink message, and returns the reply.
pub fn exchange(request: &[u8]) -> Vec<u8> {
    let (mut stream, mut reply) = (UnixStream::connect("/run/pathwarden/control").unwrap(), Vec::new());
    stream.write_all(&[request, &[0]].concat()).unwrap();
    BufReader::new(stream).read_until(0, &mut reply).unwrap();
    assert_eq!(reply.pop(), Some(0), "no reply to {}", request.escape_ascii());
    reply
}

/// Calls a method of the API. The result is the reply's parameters.
pub fn call(method: &str, parameters: Value) -> Result<Value, Value> {
    let request = json!({ "method": format!("io.pathwarden.{method}"), "parameters": parameters });
    let mut reply: Value = serde_json::from_slice(&exchange(request.to_string().as_bytes())).unwrap();
    if reply["error"].is_null() { Ok(reply["parameters"].take()) } else { Err(reply) }
}

/// A command line, split at spaces, to be run by a user whose group has the same number.
pub fn as_user(uid: u32, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).uid(uid).gid(uid).current_dir("/").env("PATH", "/usr/local/bin:/usr/bin:/bin");
    command
}

pub fn pathctl_as(uid: u32, line: &str) -> Outcome {
    Outcome::of(&mut as_user(uid, &format!("pathctl {line}")))
}

/// `pathctl run OPTIONS -- bash -c SCRIPT`.
pub fn job(options: &str, script: &str) -> Command {
    let mut command = Command::new("pathctl");
    command.arg("run").args(options.split_whitespace()).args(["--", "bash", "-c", script]);
    command
}

/// The keys of a limit.
pub fn limit(resource: &str, max: &str, action: &str) -> String {
    format!("limit.{resource}.max={max} limit.{resource}.action={action}")
}

/// One scrape.
pub struct Metrics {
    pub head: String,
    pub text: String,
}

impl Metrics {
    pub fn from_port(port: u16) -> Self {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (head, text) = reply.split_once("\r\n\r\n").unwrap();
        Self { head: head.to_owned(), text: text.to_owned() }
    }

    /// The sum of the series that `selector` picks: a name without `pathwarden_`, and any labels.
    #[track_caller]
    pub fn sum(&self, selector: &str) -> f64 {
        let (name, labels) = selector.split_once('{').unwrap_or((selector, "}"));
        let (prefix, labels) = (format!("pathwarden_{name}"), labels[..labels.len() - 1].split(','));
        let is_named =
            |line: &&str| line.strip_prefix(&prefix).is_some_and(|rest| rest.starts_with(['{', ' ']));
        let series = self
            .text
            .lines()
            .filter(is_named)
            .filter(|line| labels.clone().all(|label| line.contains(label)));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {selector} in\n{}", self.text))
    }
}

/// A running agent with the default folders. Its log is shown if the test fails.
pub struct Agent(pub Process);

impl Agent {
    pub fn start() -> Self {
        Self::start_as("pathwarden")
    }

    /// `line` is a command line that runs the agent.
    pub fn start_as(line: &str) -> Self {
        let words: Vec<_> = line.split_whitespace().collect();
        let log = File::create(LOG).unwrap();
        let mut agent = Self(Process::spawn(Command::new(words[0]).args(&words[1..]).stderr(log)));
        wait_until("the agent is ready", ms(120_000), || {
            assert!(agent.0.is_running(), "the agent exited");
            agent.log().contains("ready")
        });
        agent
    }

    pub fn log(&self) -> String {
        fs::read_to_string(LOG).unwrap()
    }

    pub fn end(mut self, signal: Signal) -> ExitStatus {
        self.0.signal(signal);
        self.0.wait()
    }

    /// Makes a cgroup, and a path of the same name on it.
    #[track_caller]
    pub fn path(&self, name: &str, settings: &str) -> Cgroup {
        let cgroup = Cgroup::make(name);
        pathctl(&format!("create {} cgroup={} {settings}", name.replace('/', "-"), cgroup.name()))
            .succeeded();
        cgroup
    }

    #[track_caller]
    pub fn hard(&self, name: &str, reserve: &str) -> Cgroup {
        self.path(name, &format!("cpu.reserve={reserve} cpu.algorithm=hard"))
    }

    /// Keeps the scheduler attached, with a reservation that nothing uses.
    pub fn attach(&self) {
        self.path("anchor", "cpu.reserve=50us/1s");
    }

    #[track_caller]
    pub fn show(&self, name: &str) -> Value {
        crate::show(name)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        pathctl("status --json").json()
    }

    /// A figure of a path, by the ledger.
    #[track_caller]
    pub fn usage(&self, name: &str, measure: &str) -> f64 {
        let path = self.show(name);
        path["usage"][measure].as_f64().unwrap_or_else(|| panic!("no {measure} in {path}"))
    }

    pub fn events(&self) -> Vec<Value> {
        serde_json::from_value(pathctl("events --json").json()).unwrap()
    }

    /// Waits for the first event of `action` on a path.
    #[track_caller]
    pub fn await_event(&self, name: &str, action: &str) -> Value {
        let find =
            || self.events().into_iter().find(|event| event["path"] == name && event["action"] == action);
        let is_logged = |line: &str| {
            line.contains(&format!(" path={name} ")) && line.contains(&format!(" action={action} "))
        };
        wait_until(&format!("{name} is met with {action}"), ms(20_000), || self.log().lines().any(is_logged));
        find().unwrap()
    }

    pub fn metrics(&self) -> Metrics {
        Metrics::from_port(19741)
    }

    /// The CPUs that a path's servers are on.
    pub fn server_cpus(&self, name: &str) -> Vec<u64> {
        let path = self.show(name);
        path["reservation"]["servers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|server| server["cpu"].as_u64().unwrap())
            .collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("the agent's log ends:\n{}", lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}
