use crate::arguments::{Arguments, Command, OwnerCommand, PenaltyCommand, Reach, Trial};
use crate::{check, confine, doctor, print, schedule, switch, top};
use pathwarden_api::{
    Call, Changed, Client, ClientError, Edit, End, Events, Failure, Job, Listed, Owners, Penalties, Shown,
    Status,
};
use pathwarden_policies::{Assignment, Keys};
use serde::Serialize;
use serde_json::json;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::ExitCode;
use std::time::Duration;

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

    pub fn bad_usage(message: impl ToString) -> Self {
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
    pub json: bool,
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

fn edit<Name>(name: Name, settings: Vec<Assignment>, Trial { dry_run }: Trial) -> Result<Edit<Name>, Exit> {
    Ok(Edit { name, settings: keys(settings)?, dry_run })
}

fn end<Name>(name: Name, Reach { recursive, trial }: Reach) -> End<Name> {
    End { name, recursive, dry_run: trial.dry_run }
}

/// Returns whether anyone is still reading.
fn write_line(text: &str) -> Result<bool, Exit> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Exit::failed(format!("cannot print: {error}")))
        }
        written => Ok(written.is_ok()),
    }
}

impl Session {
    fn execute(self, command: Command) -> Result<(), Exit> {
        match command {
            Command::Run { name, template, settings, command, trial } => {
                let (program, dry_run) = (command[0].to_string_lossy().into_owned(), trial.dry_run);
                self.run(
                    keys(settings).map(|settings| Job { name, template, program, settings, dry_run }),
                    &command,
                    trial,
                )
            }
            Command::Destroy { name, reach } => self.end(&Call::Destroy(end(name, reach))),
            Command::Kill { name, reach } => self.end(&Call::Kill(end(name, reach))),
            Command::Events { follow: true } => self.follow_events(),
            Command::Events { follow: false } => {
                let Events { events } = self.client.call(&Call::Events { after: 0, wait: false })?;
                self.print(&events, |events| print::events(events, "No actions have been taken since boot."))
            }
            Command::Owner(command) => self.owner(command),
            Command::Penalty(command) => self.penalty(command),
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
                let Listed { paths, templates } = self.client.call(&Call::List {})?;
                self.print(&paths, |paths| print::list(paths, &templates))
            }
            Command::Graph { dot } => {
                let Listed { mut paths, .. } = self.client.call(&Call::List {})?;
                paths.retain(|path| path.domain.is_some() || path.settings.contains_key("client.listen"));
                self.print(&paths, |paths| if dot { print::dot(paths) } else { print::graph(paths) })
            }
            Command::Show { name } => {
                self.print(&self.client.call::<Shown>(&Call::Show { name })?.path, print::show)
            }
            Command::Status => self.print(&self.client.call::<Status>(&Call::Status {})?, print::status),
            Command::Top { owners, interval } => top::run(&self, owners, interval),
            Command::Why { name, span } => schedule::why(&self, &name, span),
            Command::Suggest { name, span, period } => schedule::suggest(&self, &name, span, period),
            Command::Trace { names, span, output } => schedule::trace(&self, &names, span, &output),
            Command::Check { files } => check::check(&self, &files),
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
        write_line(&text).map(drop)
    }

    fn owner(self, command: OwnerCommand) -> Result<(), Exit> {
        let (name, call, trial) = match command {
            OwnerCommand::List => {
                return self.print(&self.client.call(&Call::Owners { name: None })?, print::owners);
            }
            OwnerCommand::Show { name } => {
                return self.print(&self.client.call(&Call::Owners { name: Some(name) })?, print::owner);
            }
            OwnerCommand::Kill { name, reach } => return self.end(&Call::KillOwner(end(name, reach))),
            OwnerCommand::Create { name, settings, trial } => {
                (name.clone(), Call::CreateOwner(edit(name, settings, trial)?), trial)
            }
            OwnerCommand::Set { name, settings, trial } => {
                (name.clone(), Call::SetOwner(edit(name, settings, trial)?), trial)
            }
            OwnerCommand::Release { name, trial } => {
                (name.clone(), Call::ReleaseOwner { name, dry_run: trial.dry_run }, trial)
            }
        };
        let Owners { owners, .. } = self.client.call(&call)?;
        self.print(&owners, |owners| print::changed_owner(&name, owners.first(), trial.dry_run))
    }

    fn penalty(self, command: PenaltyCommand) -> Result<(), Exit> {
        let (call, deed, dry_run) = match command {
            PenaltyCommand::Add { address, duration, trial: Trial { dry_run } } => {
                (Call::Penalise { address, duration, dry_run }, "penalised for", dry_run)
            }
            PenaltyCommand::List => (Call::Penalties {}, "penalised for another", false),
            PenaltyCommand::Clear { address, trial: Trial { dry_run } } => {
                (Call::Pardon { address, dry_run }, "spared the remaining", dry_run)
            }
        };
        let Penalties { penalties } = self.client.call(&call)?;
        self.print(&penalties, |penalties| print::penalties(penalties, deed, dry_run))
    }

    fn end(mut self, call: &Call) -> Result<(), Exit> {
        // The longest grace, and every hook and destructor at its deadline.
        self.client = self.client.patience(Duration::from_secs(2 * 3600));
        let Events { events } = self.client.call(call)?;
        self.print(&events, |events| print::events(events, "There are no paths to end."))?;
        match events.iter().map(|event| event.problems.len()).sum() {
            0 => Ok(()),
            problems => Err(Exit::failed(format!("ended, with {}", print::count(problems, "problem")))),
        }
    }

    fn follow_events(&self) -> Result<(), Exit> {
        let mut after = 0;
        loop {
            for event in self.client.call::<Events>(&Call::Events { after, wait: true })?.events {
                if after > 0 && event.sequence > after + 1 {
                    eprintln!(
                        "pathctl: {} went by unseen",
                        print::count((event.sequence - after - 1) as usize, "event")
                    );
                }
                after = event.sequence;
                if !write_line(&if self.json { json!(event).to_string() } else { print::event(&event) })? {
                    return Ok(());
                }
            }
        }
    }

    fn change(&self, call: &Call, trial: Trial) -> Result<(), Exit> {
        self.print(&self.client.call::<Changed>(call)?, |changed| print::changed(changed, trial.dry_run))
    }

    fn run(&self, job: Result<Job, Exit>, command: &[OsString], trial: Trial) -> Result<(), Exit> {
        let entered = job.and_then(|job| match trial.dry_run {
            true => self.change(&Call::Run(job), trial),
            false => {
                self.client.call::<Changed>(&Call::Run(job))?.paths.iter().try_for_each(confine::if_domain)
            }
        });
        entered.map_err(|Exit(_, message)| Exit(RUN_FAILED, message))?;
        if trial.dry_run {
            return Ok(());
        }
        let error = std::process::Command::new(&command[0]).args(&command[1..]).exec();
        let status = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
        Err(Exit(status, format!("cannot run {:?}: {error}", command[0])))
    }
}
