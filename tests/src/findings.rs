//! What a benchmark prints for the report: one JSON object to a line.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Finding {
    Kernel(String),
    /// The first column holds labels. The one that is `plotted` has numbers in one unit.
    Table {
        heading: Vec<String>,
        rows: Vec<Vec<String>>,
        plotted: Option<usize>,
    },
    Target {
        what: String,
        measured: f64,
        bound: f64,
        is_upper: bool,
    },
    /// All since the last of these belongs to the benchmark with this name.
    Done(String),
    Failed(String),
}

impl Finding {
    pub fn print(&self) {
        println!("{}", serde_json::json!(self));
    }
}
