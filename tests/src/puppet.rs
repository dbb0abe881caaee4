//! A C program that does as it is told, with sockets and the client library. `puppet.c` has its verbs.

use crate::lab::built;
use crate::{Cgroup, Process, shell};
use std::io::{BufRead, BufReader, Write, pipe};
use std::process::Command;
use std::sync::Once;

pub struct Puppet {
    orders: std::io::PipeWriter,
    answers: BufReader<std::io::PipeReader>,
    pub process: Process,
}

impl Puppet {
    /// `command` ends by running `puppet`.
    pub fn run_by(mut command: Command) -> Self {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            let (library, compiled) = (built("libpathwarden_client.so"), env!("OUT_DIR"));
            shell(&format!(
                "cp {} /usr/local/lib; cc {compiled}/puppet.o \
                -L /usr/local/lib -Wl,-rpath,/usr/local/lib -lpathwarden_client -o /usr/local/bin/puppet",
                library.display()
            ));
        });
        let ((input, orders), (answers, output)) = (pipe().unwrap(), pipe().unwrap());
        let process = Process::spawn(command.stdin(input).stdout(output));
        drop(command);
        let mut puppet = Self { orders, answers: BufReader::new(answers), process };
        puppet.does("burn 0");
        puppet
    }

    pub fn inside(cgroup: &Cgroup) -> Self {
        Self::run_by(cgroup.command("exec puppet"))
    }

    /// Gives orders, with semicolons between, which it carries out without a pause.
    pub fn order(&mut self, orders: &str) {
        self.orders.write_all(format!("{orders}\n").as_bytes()).unwrap();
    }

    /// What the last order returned, or the first error, negated.
    pub fn answer(&mut self) -> i32 {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line.trim().parse().expect("the puppet has died")
    }

    pub fn tries(&mut self, orders: &str) -> i32 {
        self.order(orders);
        self.answer()
    }

    #[track_caller]
    pub fn does(&mut self, orders: &str) -> i32 {
        let answer = self.tries(orders);
        assert!(answer >= 0, "{orders}: {}", std::io::Error::from_raw_os_error(-answer));
        answer
    }
}
