use clap::Parser;
use pathwarden_host as host;
use std::path::PathBuf;

/// Gives cgroups guaranteed CPU time, charges what they use to owners, and holds them to limits.
///
/// Runs in the foreground, as root. SIGHUP reloads the files. SIGTERM returns the host to stock.
/// SIGUSR1 exits and leaves reservations and limits in force, for a restart.
#[derive(Parser)]
#[command(name = "pathwarden", version)]
pub struct Options {
    /// Folder of *.toml settings; it need not exist
    #[arg(long, value_name = "DIR", default_value = host::CONFIG_DIR)]
    pub config: PathBuf,
    /// Folder for what pathctl creates and sets
    #[arg(long, value_name = "DIR", default_value = host::STATE_DIR)]
    pub state_dir: PathBuf,
    /// Control socket
    #[arg(long, value_name = "FILE", default_value = host::SOCKET)]
    pub socket: PathBuf,
    /// Serve the pods of this Kubernetes node, through kubectl
    #[arg(long, value_name = "NAME", env = "PATHWARDEN_KUBERNETES_NODE")]
    pub kubernetes_node: Option<String>,
}
