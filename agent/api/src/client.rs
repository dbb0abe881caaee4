use crate::{Call, Failure};
use serde::de::DeserializeOwned;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("no agent answers at {}: {cause}; is pathwarden running?", socket.display())]
    NoAgent { socket: PathBuf, cause: io::Error },
    #[error("the agent's reply is not understood: {0}")]
    Protocol(#[from] serde_json::Error),
    #[error(transparent)]
    Failed(#[from] Failure),
}

#[derive(serde::Deserialize)]
struct Done<T> {
    parameters: T,
}

#[derive(Clone)]
pub struct Client {
    socket: PathBuf,
    patience: Duration,
}

impl Client {
    pub fn new(socket: &Path) -> Self {
        Self { socket: socket.to_owned(), patience: Duration::from_secs(120) }
    }

    /// How long to wait for a reply.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, ClientError> {
        let reply = self.exchange(serde_json::to_vec(call)?);
        let reply = reply.map_err(|cause| ClientError::NoAgent { socket: self.socket.clone(), cause })?;
        // The agent puts any error first, so a long reply is parsed only once.
        if reply.starts_with(br#"{"error""#) {
            return Err(serde_json::from_slice::<Failure>(&reply)?.into());
        }
        Ok(serde_json::from_slice::<Done<T>>(&reply)?.parameters)
    }

    fn exchange(&self, mut request: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut stream = UnixStream::connect(&self.socket)?;
        stream.set_read_timeout(Some(self.patience))?;
        request.push(0);
        stream.write_all(&request)?;
        let mut reply = Vec::new();
        BufReader::new(stream).read_until(0, &mut reply).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => io::Error::other(format!("no reply in {:?}", self.patience)),
            _ => error,
        })?;
        match reply.pop() {
            Some(0) => Ok(reply),
            _ => Err(io::Error::other("it hung up before replying")),
        }
    }
}
