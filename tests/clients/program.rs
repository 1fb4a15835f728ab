//! A driver's program, run step by step: it prints a line, then waits for one, or for the end of its input.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};

use rig::{PATIENCE, eventually, isolated};

pub struct Program {
    child: Child,
    lines: Receiver<String>,
    name: String,
}

impl Program {
    /// `name` is a file under this folder, whose ending picks the interpreter.
    pub fn start(name: &str, arguments: &[&str], url: &str) -> Program {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(name);
        let interpreter = match path.extension().and_then(|ending| ending.to_str()) {
            Some("js") => "node",
            Some("py") => "python3",
            Some("rb") => "ruby",
            other => other.expect("a file ending"),
        };
        let mut command = isolated(interpreter);
        command.arg(&path).args(arguments).env("DATABASE_URL", url).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            command.spawn().unwrap_or_else(|error| panic!("{interpreter}: {error}; use scripts/test-clients"));
        let output = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        Program { child, lines, name: name.to_owned() }
    }

    /// Waits for the next line, which must start with `step`, and gives the rest of it.
    #[track_caller]
    pub fn reaches(&self, step: &str) -> String {
        // An interpreter starts slowly on a busy machine.
        let line = self.lines.recv_timeout(3 * PATIENCE);
        let Some(rest) = line.as_ref().ok().and_then(|line| line.strip_prefix(step)) else {
            panic!("{}: wanted {step:?}, got {line:?}", self.name)
        };
        rest.trim().to_owned()
    }

    /// Waits for `held PID`.
    #[track_caller]
    pub fn holds(&self) -> u32 {
        self.reaches("held").parse().expect("a pid")
    }

    pub fn go_on(&mut self) -> &mut Program {
        writeln!(self.child.stdin.as_ref().unwrap()).expect("a running program");
        self
    }

    /// Lets the program run to its end, which must be a success.
    #[track_caller]
    pub fn finish(mut self) {
        drop(self.child.stdin.take());
        eventually("the program exits", || self.child.try_wait().unwrap().is_some());
        assert!(self.child.wait().unwrap().success(), "{} failed", self.name);
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
