//! `off` and `on`. Turning off must work when the agent is dead or hung, so it is done from here.

use crate::arguments::Trial;
use crate::commands::{Exit, Session};
use pathwarden_api::{Call, ClientError};
use pathwarden_host::{self as host, OffSwitch};
use serde::de::IgnoredAny;
use serde_json::json;
use std::time::Duration;

fn require_root() -> Result<(), Exit> {
    match rustix::process::geteuid().is_root() {
        true => Ok(()),
        false => Err(Exit::failed("only root may turn Pathwarden off or on")),
    }
}

pub fn off(mut session: Session, trial: Trial) -> Result<(), Exit> {
    require_root()?;
    if trial.dry_run {
        return session.print(&json!({ "on": false }), |_| {
            "Dry run: would return the host to the stock scheduler.".into()
        });
    }
    let marked = OffSwitch::of_this_host().turn_off();
    // An agent that answers reads the counters one last time and detaches by itself.
    session.client = session.client.patience(Duration::from_secs(2));
    let _ = session.client.call::<IgnoredAny>(&Call::Switch { on: false });
    host::return_to_stock()
        .map_err(|error| Exit::failed(format!("cannot return the host to stock: {error}")))?;
    marked.map_err(|error| {
        Exit::failed(format!("detached, but an agent will attach again: cannot record the switch: {error}"))
    })?;
    session.print(&json!({ "on": false }), |_| {
        "Off: the stock scheduler runs the host, and no limit holds, until `pathctl on`.".into()
    })
}

pub fn on(session: Session, trial: Trial) -> Result<(), Exit> {
    require_root()?;
    let message =
        match (!trial.dry_run).then(|| session.client.call::<IgnoredAny>(&Call::Switch { on: true })) {
            None => "Dry run: would put reservations and limits back in force.",
            Some(Ok(_)) => "On.",
            Some(Err(ClientError::NoAgent { .. })) => {
                OffSwitch::of_this_host()
                    .turn_on()
                    .map_err(|error| Exit::failed(format!("cannot record the switch: {error}")))?;
                "On. No agent is running; reservations and limits return when one starts."
            }
            Some(Err(error)) => return Err(error.into()),
        };
    session.print(&json!({ "on": true }), |_| message.into())
}
