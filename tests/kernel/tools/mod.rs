//! The commands that show what goes on.

mod recording;
mod top;
