//! The process: one loop owns the state, and requests, kernel events and signals are its inputs.

use crate::warden::Warden;
use crate::{Options, control, now};
use anyhow::{Context, Result, ensure};
use pathwarden_api::host;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{self, File};
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

/// Work for the loop, from a connection.
pub type Errand = Box<dyn FnOnce(&mut Warden) + Send>;

/// How connections reach the state.
#[derive(Clone)]
pub struct Desk(mpsc::UnboundedSender<Errand>);

impl Desk {
    /// `None` if the agent is on its way out.
    pub async fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Warden) -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = tokio::sync::oneshot::channel();
        self.0.send(Box::new(move |warden| drop(sender.send(work(warden))))).ok()?;
        answer.await.ok()
    }
}

pub fn run(options: &Options) -> Result<()> {
    let on_terminal = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(on_terminal).with_target(false).init();
    ensure!(rustix::process::geteuid().is_root(), "the agent must run as root");
    rustix::process::umask(rustix::fs::Mode::from(0o022));
    // Each running job holds a descriptor.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let _lock = be_the_only_agent()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(options))
}

fn be_the_only_agent() -> Result<File> {
    let name = Path::new(host::RUNTIME_DIR).join("lock");
    let open = || File::options().create(true).append(true).mode(0o600).open(&name);
    let file = fs::create_dir_all(host::RUNTIME_DIR).and_then(|()| open());
    let file = file.with_context(|| format!("cannot open {}", name.display()))?;
    ensure!(file.try_lock().is_ok(), "another agent is already running on this host");
    Ok(file)
}

async fn serve(options: &Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut restart = signal(SignalKind::user_defined1())?;
    let mut reload = signal(SignalKind::hangup())?;

    let (sender, mut errands) = mpsc::unbounded_channel();
    // Callers that come while the agent starts wait in the socket's queue.
    let _socket = control::listen(&options.socket, Desk(sender.clone()))?;
    let mut warden = Warden::start(options, Desk(sender))?;
    // SAFETY: the descriptor is owned by the registration, so it stays open and the same throughout.
    let inputs = unsafe { AsyncFd::register(warden.inputs.as_fd().try_clone_to_owned()?) }?;
    sd_notify::notify(&[sd_notify::NotifyState::Ready])
        .context("cannot tell systemd that the agent is ready")?;
    tracing::info!(socket = %options.socket.display(), "ready");

    loop {
        let alarm = warden.next_alarm().map_or(Duration::MAX, |alarm| alarm.saturating_sub(now()));
        tokio::select! {
            Some(errand) = errands.recv() => {
                // What has already happened comes first: a job that just ended frees its bandwidth.
                warden.catch_up();
                errand(&mut warden);
            }
            ready = inputs.readable() => {
                let mut ready = ready?;
                if !warden.catch_up() {
                    ready.clear_ready();
                }
            }
            () = tokio::time::sleep(alarm) => warden.on_alarm(),
            _ = reload.recv() => warden.reload_and_log(),
            _ = restart.recv() => {
                warden.step_aside();
                return Ok(());
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    warden.shut_down()
}
