//! How other threads reach the state, which the loop alone touches.

use crate::warden::Warden;
use rustix::event::{EventfdFlags, eventfd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use tokio::sync::{oneshot, watch};

pub enum Message {
    Errand(Box<dyn FnOnce(&mut Warden) + Send>),
    StepAside,
    Stop,
}

#[derive(Clone)]
pub struct Desk {
    messages: mpsc::Sender<Message>,
    knocks: Arc<OwnedFd>,
    /// The number of the latest event.
    pub latest_event: watch::Sender<u64>,
}

impl Desk {
    pub fn open() -> io::Result<(Self, mpsc::Receiver<Message>)> {
        let (messages, inbox) = mpsc::channel();
        let knocks = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        Ok((Self { messages, knocks, latest_event: watch::Sender::new(0) }, inbox))
    }

    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            let _ = rustix::io::write(&self.knocks, &1u64.to_ne_bytes());
        }
    }

    /// The answer comes once all that follows from `work` is in force. None comes if the agent is stopping.
    pub fn ask<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Warden) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        self.send(Message::Errand(Box::new(move |warden| {
            let outcome = work(warden);
            warden.act();
            let _ = sender.send(outcome);
        })));
        answer
    }

    pub fn tell(&self, work: impl FnOnce(&mut Warden) + Send + 'static) {
        drop(self.ask(work));
    }

    pub fn answer_knocks(&self) {
        let _ = rustix::io::read(&self.knocks, &mut [0; 8]);
    }
}

/// Readable from when a message is sent until [`Desk::answer_knocks`].
impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.knocks.as_fd()
    }
}
