use crate::arguments::{Arguments, Command, Trial};
use crate::{doctor, print, switch};
use pathwarden_api::{Call, Changed, Client, ClientError, Edit, Failure, Listed, Shown, Status, files};
use pathwarden_policies::config::Config;
use pathwarden_policies::{Assignment, Keys, PathName};
use serde::Serialize;
use serde_json::json;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

const FAILED: u8 = 1;
const BAD_USAGE: u8 = 2;
const NO_AGENT: u8 = 3;
pub const RUN_FAILED: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Why a command failed, and the exit status that says so.
pub struct Exit(u8, String);

impl Exit {
    pub fn failed(message: impl ToString) -> Self {
        Self(FAILED, message.to_string())
    }

    fn bad_usage(message: impl ToString) -> Self {
        Self(BAD_USAGE, message.to_string())
    }
}

impl From<ClientError> for Exit {
    fn from(error: ClientError) -> Self {
        let status = match error {
            ClientError::NoAgent { .. } => NO_AGENT,
            ClientError::Failed(Failure::Invalid { .. }) => BAD_USAGE,
            _ => FAILED,
        };
        Self(status, error.to_string())
    }
}

pub struct Session {
    pub client: Client,
    json: bool,
}

pub fn execute(Arguments { socket, json, command }: Arguments) -> ExitCode {
    match (Session { client: Client::new(&socket), json }).execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(Exit(status, message)) => {
            let _ = writeln!(io::stderr(), "pathctl: {}", print::plain(&message));
            ExitCode::from(status)
        }
    }
}

fn keys(settings: Vec<Assignment>) -> Result<Keys, Exit> {
    Keys::from_assignments(settings).map_err(Exit::bad_usage)
}

impl Session {
    fn execute(self, command: Command) -> Result<(), Exit> {
        let edit = |name, settings, Trial { dry_run }| {
            Ok::<_, Exit>(Edit { name, settings: keys(settings)?, dry_run })
        };
        match command {
            Command::Run { name, settings, command, trial } => self.run(name, settings, &command, trial),
            Command::Create { name, settings, trial } => {
                self.change(&Call::Create(edit(name, settings, trial)?), trial)
            }
            Command::Set { name, settings, trial } => {
                self.change(&Call::Set(edit(name, settings, trial)?), trial)
            }
            Command::Release { name, trial } => {
                self.change(&Call::Release { name, dry_run: trial.dry_run }, trial)
            }
            Command::Reload(trial) => self.change(&Call::Reload { dry_run: trial.dry_run }, trial),
            Command::List => {
                self.print(&self.client.call::<Listed>(&Call::List {})?.paths, |paths| print::list(paths))
            }
            Command::Show { name } => {
                self.print(&self.client.call::<Shown>(&Call::Show { name })?.path, print::show)
            }
            Command::Status => self.print(&self.client.call::<Status>(&Call::Status {})?, print::status),
            Command::Check { files } => self.check(&files),
            Command::Doctor => doctor::examine(&self),
            Command::Off(trial) => switch::off(self, trial),
            Command::On(trial) => switch::on(self, trial),
        }
    }

    pub fn print<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<(), Exit> {
        let text = if self.json {
            serde_json::to_string_pretty(value).map_err(Exit::failed)?
        } else {
            as_text(value)
        };
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Exit::failed(format!("cannot print: {error}")))
            }
            _ => Ok(()),
        }
    }

    fn change(&self, call: &Call, trial: Trial) -> Result<(), Exit> {
        self.print(&self.client.call::<Changed>(call)?, |changed| print::changed(changed, trial.dry_run))
    }

    fn run(
        &self,
        name: Option<PathName>,
        settings: Vec<Assignment>,
        command: &[OsString],
        trial: Trial,
    ) -> Result<(), Exit> {
        let program = command[0].to_string_lossy().into_owned();
        let entered = keys(settings).and_then(|settings| {
            let call = Call::Run { name, program: program.clone(), settings, dry_run: trial.dry_run };
            if trial.dry_run {
                self.change(&call, trial)
            } else {
                self.client.call::<Changed>(&call).map(drop).map_err(Exit::from)
            }
        });
        entered.map_err(|Exit(_, message)| Exit(RUN_FAILED, message))?;
        if trial.dry_run {
            return Ok(());
        }
        let error = std::process::Command::new(&command[0]).args(&command[1..]).exec();
        let status = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
        Err(Exit(status, format!("cannot run {program:?}: {error}")))
    }

    fn check(&self, places: &[PathBuf]) -> Result<(), Exit> {
        let files = files::read(places).map_err(Exit::bad_usage)?;
        let config = Config::parse(&files).map_err(Exit::bad_usage)?;
        let paths = config.paths.iter().map(|(name, path)| {
            let reservation = path.settings.reservation.map(|reservation| {
                json!({
                    "budget_seconds": reservation.budget.as_secs_f64(),
                    "period_seconds": reservation.period.as_secs_f64(),
                    "algorithm": reservation.algorithm,
                    "parallel": reservation.parallel,
                })
            });
            json!({ "name": name, "cgroup": path.settings.cgroup, "reservation": reservation })
        });
        let host = config.host;
        let summary = json!({ "reservable": host.reservable.cpus(), "metrics": host.metrics, "paths": paths.collect::<Vec<_>>() });
        self.print(&summary, |_| print::checked(&config))
    }
}
