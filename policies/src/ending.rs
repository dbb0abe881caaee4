//! What a path asks to have done when it is destroyed or killed.

use crate::units::{parse_duration, parse_word, show_duration};
use crate::{Invalid, KeyError, Keys, invalid};
use std::time::Duration;
use strum::{Display, EnumIter};

const HOOKS: &str = "destroy.hook";
const DESTRUCTORS: &str = "destructor";
const MAX_COMMANDS: usize = 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "UPPERCASE")]
pub enum StopSignal {
    #[default]
    Term,
    Int,
    Quit,
    Hup,
    Usr1,
    Usr2,
    Winch,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    pub signal: StopSignal,
    /// From the signal until what is left is killed.
    pub grace: Duration,
    /// Keys and their shell commands, in order. Only `destroy` runs these.
    pub hooks: Vec<(String, String)>,
    pub destructors: Vec<(String, String)>,
    /// For each hook and destructor.
    pub deadline: Duration,
}

fn time_up_to(most: Duration) -> impl Fn(&str) -> Result<Duration, Invalid> {
    move |text| match parse_duration(text)? {
        time if time > most => invalid!("{text:?} is more than the most, {}", show_duration(most)),
        time => Ok(time),
    }
}

fn read_commands(keys: &Keys, table: &str) -> Result<Vec<(String, String)>, KeyError> {
    if let Some((key, _)) = keys.within(table).nth(MAX_COMMANDS) {
        return Err(KeyError::new(key, format!("a path has at most {MAX_COMMANDS} of these")));
    }
    Ok(keys.within(table).map(|(key, command)| (key.clone(), command.clone())).collect())
}

impl Ending {
    /// Whether `key`'s value is a command for the agent to run.
    pub fn is_command(key: &str) -> bool {
        key.rsplit_once('.').is_some_and(|(table, _)| [HOOKS, DESTRUCTORS].contains(&table))
    }

    pub(crate) fn from_keys(keys: &Keys) -> Result<Self, KeyError> {
        let signal = |text: &str| {
            parse_word(text.trim().to_uppercase().trim_start_matches("SIG"), "a signal to stop with")
        };
        let seconds = Duration::from_secs;
        Ok(Self {
            signal: keys.read("destroy.signal", signal)?.unwrap_or_default(),
            grace: keys.read("destroy.grace", time_up_to(seconds(3600)))?.unwrap_or(seconds(10)),
            hooks: read_commands(keys, HOOKS)?,
            destructors: read_commands(keys, DESTRUCTORS)?,
            deadline: keys.read("destroy.deadline", time_up_to(seconds(60)))?.unwrap_or(seconds(5)),
        })
    }
}
