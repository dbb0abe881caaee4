//! What `top` shows, and how keys change that.

use super::rows::{Row, by_owner};
use crate::print::{bytes, count, plain, wake_bound};
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Table};
use std::borrow::Cow;

struct Column {
    heading: &'static str,
    width: u16,
    figure: fn(&Row) -> Option<f64>,
    show: fn(f64) -> String,
}

fn cpus(amount: f64) -> String {
    format!("{amount:.*}", if amount < 10.0 { 3 } else { 1 })
}

const COLUMNS: [Column; 6] = [
    Column { heading: "CPU", width: 5, figure: |row| row.cpus, show: cpus },
    Column { heading: "RESV", width: 5, figure: |row| row.reserved, show: cpus },
    Column {
        heading: "WAIT",
        width: 4,
        figure: |row| row.waiting,
        show: |part| format!("{:.0}%", part * 100.0),
    },
    Column { heading: "SHORT", width: 5, figure: |row| row.shortfall, show: cpus },
    Column { heading: "WAKE99", width: 6, figure: Row::p99, show: wake_bound },
    Column { heading: "MEMORY", width: 10, figure: |row| row.memory_bytes, show: bytes },
];
const STATE_WIDTH: u16 = 10;
const HELP: &str = "q quit  s sort  o owners or paths  / filter  arrows, PgUp, PgDn scroll";

#[derive(Default)]
pub struct Screen {
    pub rows: Option<Vec<Row>>,
    pub complaint: Option<String>,
    pub shows_owners: bool,
    /// One past the last column sorts by name.
    order: usize,
    filter: String,
    is_typing: bool,
    first: usize,
    page: usize,
}

impl Screen {
    /// Returns whether to go on.
    pub fn press(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> bool {
        match code {
            KeyCode::Char('c') if modifiers == KeyModifiers::CONTROL => return false,
            KeyCode::Char(typed) if self.is_typing => self.filter.push(typed),
            KeyCode::Backspace if self.is_typing => drop(self.filter.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, self.filter) = Default::default(),
            KeyCode::Char('/') => (self.is_typing, self.filter) = (true, String::new()),
            KeyCode::Char('q') => return false,
            KeyCode::Char('o') => (self.shows_owners, self.first) = (!self.shows_owners, 0),
            KeyCode::Char('s') => (self.order, self.first) = ((self.order + 1) % (COLUMNS.len() + 1), 0),
            KeyCode::Down | KeyCode::Char('j') => self.first = self.first.saturating_add(1),
            KeyCode::Up | KeyCode::Char('k') => self.first = self.first.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => self.first = self.first.saturating_add(self.page),
            KeyCode::PageUp => self.first = self.first.saturating_sub(self.page),
            KeyCode::Home => self.first = 0,
            KeyCode::End => self.first = usize::MAX,
            _ => {}
        }
        true
    }

    fn summary(&self) -> String {
        let Some(rows) = &self.rows else { return "Reading…".into() };
        let paths = rows.iter().filter(|row| row.owner.is_some()).count();
        let total = |figure: fn(&Row) -> Option<f64>| {
            cpus(rows.iter().filter_map(figure).fold(0.0, |sum, more| sum + more))
        };
        let (others, used, reserved) =
            (count(rows.len() - paths, "other workload"), total(|row| row.cpus), total(|row| row.reserved));
        format!("{}, {others}. CPUs: {used} in use, {reserved} reserved.", count(paths, "path"))
    }

    fn line(&self, row: &Row, name_width: usize, has_owners: bool) -> widgets::Row<'static> {
        // Names differ most at their end.
        let name: Vec<_> = plain(&row.name).chars().collect();
        let (head, tail) = (name_width.saturating_sub(1) / 2, name_width / 2);
        let name: String = match name.len() > name_width {
            true => name[..head].iter().chain(&['…']).chain(&name[name.len() - tail..]).collect(),
            false => name.iter().collect(),
        };
        let or_dash =
            |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or_else(|| "-".into());
        let owner = has_owners.then(|| or_dash(row.owner.clone()));
        let words = [name].into_iter().chain(owner).chain([or_dash(Some(row.state.clone()))]).map(Line::from);
        let figures = COLUMNS
            .iter()
            .map(|column| Line::from(or_dash((column.figure)(row).map(column.show))).right_aligned());
        let is_amiss = row.shortfall > Some(0.0005)
            || ["unbound", "unadmitted", "suspended"].contains(&row.state.as_str());
        widgets::Row::new(words.chain(figures)).style(if is_amiss {
            Style::new().red()
        } else {
            Style::new()
        })
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let [top, body, foot] =
            Layout::vertical([Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)])
                .areas(frame.area());
        let all = self.rows.as_deref().unwrap_or_default();
        let owners = self.shows_owners.then(|| by_owner(all));
        let mut rows: Vec<_> =
            owners.as_deref().unwrap_or(all).iter().filter(|row| row.name.contains(&self.filter)).collect();
        let figure = |row| COLUMNS.get(self.order).and_then(|column| (column.figure)(row)).unwrap_or(-1.0);
        rows.sort_by(|a, b| figure(b).total_cmp(&figure(a)).then_with(|| a.name.cmp(&b.name)));
        let rows: Vec<_> = rows
            .into_iter()
            .flat_map(|row| std::iter::once(Cow::Borrowed(row)).chain(row.parts().map(Cow::Owned)))
            .collect();
        self.page = usize::from(body.height.saturating_sub(1));
        self.first = self.first.min(rows.len().saturating_sub(self.page));

        let has_owners = !self.shows_owners
            && rows.iter().any(|row| row.owner.as_ref().is_some_and(|owner| owner != "root"));
        let owner_width = has_owners.then_some(body.width / 10);
        let widths: Vec<_> =
            owner_width.into_iter().chain([STATE_WIDTH]).chain(COLUMNS.map(|column| column.width)).collect();
        let name_width = body.width.saturating_sub(widths.iter().map(|width| width + 1).sum());
        let [name, state] = if self.shows_owners { ["OWNER", "WORKLOADS"] } else { ["NAME", "STATE"] };
        let heading = |text, order| {
            Line::from(text).style(if order == self.order {
                Style::new().bold().underlined()
            } else {
                Style::new()
            })
        };
        let words = [heading(name, COLUMNS.len())]
            .into_iter()
            .chain(has_owners.then(|| "OWNER".into()))
            .chain([state.into()]);
        let figures =
            COLUMNS.iter().enumerate().map(|(order, column)| heading(column.heading, order).right_aligned());
        let shown = rows
            .iter()
            .skip(self.first)
            .take(self.page)
            .map(|row| self.line(row, name_width.into(), has_owners));
        let table = Table::new(shown, [name_width].into_iter().chain(widths))
            .header(widgets::Row::new(words.chain(figures)).reversed());

        let order = COLUMNS.get(self.order).map_or("name", |column| column.heading);
        let place = format!(
            "Rows {}-{} of {}, by {order}.",
            rows.len().min(self.first + 1),
            rows.len().min(self.first + self.page),
            rows.len()
        );
        let second = Line::from(vec![
            place.into(),
            " ".into(),
            plain(self.complaint.as_deref().unwrap_or_default()).red(),
        ]);
        let prompt = if self.is_typing || !self.filter.is_empty() {
            format!("/{}  (Esc clears)", plain(&self.filter))
        } else {
            HELP.into()
        };
        frame.render_widget(ratatui::text::Text::from(vec![self.summary().into(), second]), top);
        frame.render_widget(table, body);
        frame.render_widget(Line::from(prompt).dim(), foot);
    }
}
