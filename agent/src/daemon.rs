//! The process. One loop owns the state, and takes the kernel's news before any request. Connections
//! and signals are on another thread, so that no client can keep the loop from a kill.

use crate::desk::{Desk, Message};
use crate::warden::Warden;
use crate::{Options, control, now};
use anyhow::{Context, Result, ensure};
use pathwarden_host as host;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{self, File};
use std::io::IsTerminal;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

pub fn run(options: &Options) -> Result<()> {
    let on_terminal = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(on_terminal).with_target(false).init();
    ensure!(rustix::process::geteuid().is_root(), "the agent must run as root");
    rustix::process::umask(rustix::fs::Mode::from(0o022));
    // Each running job holds a descriptor.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let _lock = be_the_only_agent()?;
    let runtime =
        tokio::runtime::Builder::new_current_thread().thread_name("surveys").enable_all().build()?;
    let connections = runtime.handle().clone();
    std::thread::Builder::new()
        .name("connections".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    let _entered = connections.enter();
    if let Err(error) = go_first() {
        tracing::warn!("a busy host can delay actions: cannot raise the agent's priority: {error}");
    }
    serve(options)
}

/// Has the loop run promptly, ahead of threads that clients keep busy, and whichever scheduler is
/// attached. This passes to none of the threads or commands that it starts.
fn go_first() -> std::io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: libc::SCHED_FLAG_RESET_ON_FORK as u64,
        sched_nice: -20,
        sched_priority: 0,
        // Its slice. A task with a shorter one preempts when it wakes.
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the structure is whole, and the kernel only reads it.
    match unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

fn be_the_only_agent() -> Result<File> {
    let name = Path::new(host::RUNTIME_DIR).join("lock");
    let open = || File::options().create(true).append(true).mode(0o600).open(&name);
    let file = fs::create_dir_all(host::RUNTIME_DIR).and_then(|()| open());
    let file = file.with_context(|| format!("cannot open {}", name.display()))?;
    ensure!(file.try_lock().is_ok(), "another agent is already running on this host");
    Ok(file)
}

fn forward(kind: SignalKind, desk: &Desk, message: fn() -> Message) -> Result<()> {
    let (mut signals, desk) = (signal(kind)?, desk.clone());
    tokio::spawn(async move {
        while signals.recv().await.is_some() {
            desk.send(message());
        }
    });
    Ok(())
}

fn serve(options: &Options) -> Result<()> {
    let (desk, inbox) = Desk::open()?;
    forward(SignalKind::terminate(), &desk, || Message::Stop)?;
    forward(SignalKind::interrupt(), &desk, || Message::Stop)?;
    forward(SignalKind::user_defined1(), &desk, || Message::StepAside)?;
    forward(SignalKind::hangup(), &desk, || Message::Errand(Box::new(Warden::reload_and_log)))?;

    // Callers that come while the agent starts wait in the inbox.
    let _socket = control::listen(&options.socket, desk.clone())?;
    let mut warden = Warden::start(options, desk)?;
    sd_notify::notify(&[sd_notify::NotifyState::Ready])
        .context("cannot tell systemd that the agent is ready")?;
    tracing::info!(socket = %options.socket.display(), "ready");

    // The loop itself answers systemd's watchdog, so one that hangs is restarted.
    let heartbeat = sd_notify::watchdog_enabled().map(|patience| patience / 3);
    let mut beat_at = heartbeat.map(|_| now());
    loop {
        if beat_at.is_some_and(|due| due <= now()) {
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Watchdog]);
            beat_at = heartbeat.map(|heartbeat| now() + heartbeat);
        }
        let message = inbox.try_recv().ok();
        // What has already happened comes first: a job that just ended frees its bandwidth.
        warden.catch_up(if message.is_some() { Some(Duration::ZERO) } else { beat_at });
        match message {
            None => {}
            Some(Message::Errand(errand)) => errand(&mut warden),
            Some(Message::StepAside) => break warden.step_aside(),
            Some(Message::Stop) => return warden.shut_down(),
        }
    }
    Ok(())
}
