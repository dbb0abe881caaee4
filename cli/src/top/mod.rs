//! The live view. Readings are taken on a thread of their own, so that keys never wait for one.

mod rows;
mod screen;

use crate::commands::{Exit, Session};
use ratatui::crossterm::event::{self, Event};
use rows::{Reading, Row};
use screen::Screen;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Rates need two readings, and nobody should wait long for the first.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

enum News {
    Rows(Vec<Row>, Option<String>),
    Terminal(io::Result<Event>),
}

fn show(mut screen: Screen, inbox: &Receiver<News>) -> io::Result<()> {
    let mut terminal = ratatui::try_init()?;
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        for news in inbox.recv().into_iter().chain(inbox.try_iter()) {
            match news {
                News::Rows(rows, complaint) => (screen.rows, screen.complaint) = (Some(rows), complaint),
                News::Terminal(Ok(Event::Key(key))) if !screen.press(key) => return Ok(()),
                News::Terminal(event) => drop(event?),
            }
        }
    }
}

pub fn run(session: &Session, shows_owners: bool, interval: Duration) -> Result<(), Exit> {
    if interval < SHORTEST_INTERVAL {
        return Err(Exit::bad_usage(format!("the interval is at least {SHORTEST_INTERVAL:?}")));
    }
    let client = session.client.clone();
    if session.json {
        let first = Reading::take(&client);
        std::thread::sleep(interval);
        let rows = Reading::take(&client).since(Some(&first));
        return session.print(&if shows_owners { rows::by_owner(&rows) } else { rows }, |_| String::new());
    }
    if !io::stdout().is_terminal() {
        return Err(Exit::bad_usage("top needs a terminal; with --json it prints one reading"));
    }

    let (news, inbox) = channel();
    let keys = news.clone();
    std::thread::spawn(move || while keys.send(News::Terminal(event::read())).is_ok() {});
    std::thread::spawn(move || {
        let mut last = None;
        loop {
            let (began, reading) = (Instant::now(), Reading::take(&client));
            let _ = news.send(News::Rows(reading.since(last.as_ref()), reading.complaint.clone()));
            // However many paths there are, reading them takes at most a quarter of the time.
            let is_first = last.replace(reading).is_none();
            std::thread::sleep(if is_first {
                FIRST_INTERVAL.min(interval)
            } else {
                interval.max(3 * began.elapsed())
            });
        }
    });
    let mut screen = Screen::default();
    screen.shows_owners = shows_owners;
    let shown = show(screen, &inbox);
    ratatui::restore();
    shown.map_err(|error| Exit::failed(format!("cannot use the terminal: {error}")))
}
