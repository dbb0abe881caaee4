//! Keeping SYN cookies on in a network namespace for as long as the gate asks for them.

use super::Network;
use crate::now;
use pathwarden_host::cookies;
use pathwarden_xdp::Plea;
use std::time::Duration;

/// Longer than the 63 s for which the kernel keeps a half-open connection, so that a class has emptied.
const COOKIES_LINGER: Duration = Duration::from_secs(70);

impl Network {
    /// An earlier agent's go on until the gate has stopped asking for them.
    pub(super) fn inherit_cookies(&mut self) {
        self.cookies = cookies::borrowed().into_iter().map(|inode| (inode, now() + COOKIES_LINGER)).collect();
    }

    pub(in crate::warden) fn follow_pleas(&mut self) {
        let Some((_, pleas)) = &self.gate else { return };
        for Plea { namespace, is_met } in pleas.drain().unwrap_or_default() {
            let is_news = self.cookies.insert(namespace, now() + COOKIES_LINGER).is_none();
            match (is_met == 0).then(|| cookies::turn_on(namespace)).filter(|_| is_news) {
                Some(Ok(())) => tracing::warn!(namespace, "a class is full, so every SYN gets a cookie"),
                Some(Err(error)) => tracing::error!(namespace, "cannot turn SYN cookies on: {error}"),
                None => {}
            }
        }
    }

    pub(super) fn end_cookies(&mut self) {
        for (inode, _) in self.cookies.extract_if(.., |_, until| *until <= now()) {
            match cookies::give_back(inode) {
                Ok(()) => tracing::info!(namespace = inode, "SYN cookies are as they were"),
                Err(error) => tracing::error!(namespace = inode, "cannot put SYN cookies back: {error}"),
            }
        }
    }
}
