//! A cell that has run a few jobs and has stopped, which all tests share.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;

use muster_log::{AccessMode, LogEntry, LogLocation};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value as Json;

pub struct StoppedCell {
    pub data: PathBuf,
    pub public_key: String,
    /// The journal has one head in its middle, and one as its last record.
    pub entries: Vec<LogEntry>,
    /// A server made this for a job that failed, after its key had been rotated.
    pub evidence: String,
}

pub static CELL: LazyLock<StoppedCell> = LazyLock::new(|| {
    // A static is never dropped, so a temporary directory would be left behind by each run.
    let data = Path::new(env!("CARGO_TARGET_TMPDIR")).join("proof-cell");
    muster_ingester::remove_directory(&data).unwrap();
    let server = RunningServer::start(&data);
    let public_key = server.json(&["status"])["publicKey"].as_str().unwrap().to_owned();
    assert!(server.run(&["run", "--", "true"]).status.success());
    server.stop();

    assert!(muster().args(["key", "rotate"]).arg(data.join("signing.key")).output().unwrap().status.success());
    let server = RunningServer::start(&data);
    assert_eq!(server.run(&["run", "--", "sh", "-c", "exit 7"]).status.code(), Some(7));
    let job = server.json(&["jobs", "--state", "failed"])["jobId"].as_str().unwrap().to_owned();
    let evidence = String::from_utf8(server.run(&["evidence", "job", &job, "-"]).stdout).unwrap();
    assert!(server.run(&["run", "--", "true"]).status.success());
    server.stop();
    StoppedCell { entries: read_journal(&data), data, public_key, evidence }
});

pub fn muster() -> Command {
    Command::new(env!("CARGO_BIN_EXE_muster"))
}

pub fn read_journal(data: &Path) -> Vec<LogEntry> {
    let log = LogLocation::Embedded.open(data, AccessMode::Read).unwrap();
    let mut reader = log.read_after(0).unwrap();
    let mut entries = Vec::new();
    while (entries.len() as u64) < log.end().unwrap() {
        entries.extend(reader.next_nonempty_batch().unwrap());
    }
    entries
}

/// `muster up`, which is killed if a test fails before it has stopped it.
pub struct RunningServer {
    process: Child,
    address: String,
}

impl RunningServer {
    pub fn start(data: &Path) -> Self {
        let mut command = muster();
        command.args(["up", "--listen", "127.0.0.1:0", "--data"]).arg(data).stdout(Stdio::piped());
        let mut server = Self { process: command.spawn().unwrap(), address: String::new() };
        let mut line = String::new();
        BufReader::new(server.process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        server.address = line.trim().strip_prefix("listening on ").unwrap().to_owned();
        server
    }

    pub fn run(&self, words: &[&str]) -> Output {
        muster().args(["--server", &self.address]).args(words).output().unwrap()
    }

    pub fn json(&self, words: &[&str]) -> Json {
        serde_json::from_slice(&self.run(&[&["--output", "json"], words].concat()).stdout).unwrap()
    }

    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for RunningServer {
    fn drop(&mut self) {
        // It has usually ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
