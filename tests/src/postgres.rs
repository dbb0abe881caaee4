//! Debian's PostgreSQL, with its files in memory.

use crate::{Cgroup, Outcome, Process, fetched, ms, shell, wait_until};
use std::sync::Once;

/// It runs its own programs by name, so its package is made the root.
pub fn command(line: &str) -> String {
    format!("chroot --userspec 65534:65534 {} /usr/lib/postgresql/17/bin/{line}", fetched("postgresql-17"))
}

/// Each server has a new, empty database, at 127.0.0.1 and at the socket in `/tmp`.
/// It compiles no queries, since loading LLVM from the emulated disk would take longer than any of them.
pub fn start(cgroup: &Cgroup) -> Process {
    static PREPARE: Once = Once::new();
    let root = fetched("postgresql-17");
    PREPARE.call_once(|| {
        shell(&format!(
            "cd {root}; mkdir -p tmp dev/shm; ln -sfn usr/bin bin; ln -sfn usr/lib lib; ln -sfn usr/lib64 lib64
            cp /bin/dash usr/bin/sh; cp /etc/passwd etc; mount -t tmpfs none tmp; cp -a /dev/null /dev/urandom dev
            mount -t tmpfs none dev/shm; {}",
            command("initdb --no-sync --no-locale -A trust -U nobody -D /tmp/new"),
        ));
    });
    shell(&format!("cd {root}/tmp; rm -rf data .s.PGSQL.*; cp -a new data"));
    let server = cgroup.script(&format!(
        "exec {} 2>/dev/null",
        command("postgres -D /tmp/data -h 127.0.0.1 -k /tmp -c jit=off")
    ));
    let is_ready =
        || Outcome::of(&mut Cgroup::root().command(&command("pg_isready -h /tmp"))).status == Some(0);
    wait_until("PostgreSQL is ready", ms(120_000), is_ready);
    server
}
