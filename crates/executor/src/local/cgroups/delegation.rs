//! Hands the memory and CPU controllers down to the runs' cgroups in version 2, and takes that back afterwards.
//!
//! In version 2, a cgroup either has processes or gives controllers to its children. So the executor moves from the
//! cgroup that it was started in, the *parent*, into a leaf below its root. While the parent gives controllers away, no
//! process can join it, not even the next executor. That must be undone even if this one is killed.

use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use muster_model::resources::{CPU, MEMORY};

use super::hierarchy::write_control;

const SUBTREE_CONTROL: &str = "cgroup.subtree_control";

/// Waits for the end of its input, which comes when the executor ends in any way. Its arguments are pairs of a text and
/// the file to write that to. Each line of input is one more file, which gets the first text before the others do.
const UNDO_SCRIPT: &str = r#"while read -r file; do set -- "$1" "$file" "$@"; done
while [ $# -gt 0 ]; do echo "$1" >"$2"; shift 2; done"#;

/// Controllers that have been handed down. Dropping this leaves the parent as it was found.
pub struct ControllerDelegation {
    parent: PathBuf,
    leaf: PathBuf,
    pub has_cpu: bool,
    /// The shell that runs [`UNDO_SCRIPT`].
    undoer: Option<Child>,
}

impl ControllerDelegation {
    pub fn new(parent: &Path, root: &Path) -> io::Result<Self> {
        let available = listed_in(&parent.join("cgroup.controllers"))?;
        if !available.contains(&MEMORY) {
            return Err(io::Error::other(format!("the cgroup {} has no memory controller", parent.display())));
        }
        let already_given = listed_in(&parent.join(SUBTREE_CONTROL))?;
        let newly_given: Vec<_> = available.iter().copied().filter(|name| !already_given.contains(name)).collect();

        let mut delegation = Self {
            parent: parent.into(),
            leaf: root.join("executor"),
            has_cpu: available.contains(&CPU),
            undoer: None,
        };
        fs::create_dir(&delegation.leaf)?;
        write_control(&delegation.leaf, "cgroup.procs", std::process::id())?;
        let mut undoer = Command::new("/bin/sh");
        undoer.args(["-c", UNDO_SCRIPT, "muster-cgroups"]).env_clear().current_dir("/");
        undoer.arg(changes('-', &available)).arg(root.join(SUBTREE_CONTROL));
        undoer.arg(changes('-', &newly_given)).arg(parent.join(SUBTREE_CONTROL));
        // In a process group of its own, it does not get the terminal's Ctrl-C.
        undoer.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        delegation.undoer = undoer.spawn().inspect_err(|error| warn_of_no_undoer(parent, error)).ok();

        write_control(parent, SUBTREE_CONTROL, changes('+', &available)).map_err(|error| {
            io::Error::other(format!("{error}; the executor needs a cgroup to itself, as with systemd's Delegate=yes"))
        })?;
        write_control(root, SUBTREE_CONTROL, changes('+', &available))?;
        Ok(delegation)
    }

    /// Hands the controllers down again in the root of an earlier executor, which took them back when it ended. This one
    /// must take them back there too, or it could not do so in the parent.
    pub fn extend_to(&self, root: &Path) -> io::Result<()> {
        if let Some(mut input) = self.undoer.as_ref().and_then(|undoer| undoer.stdin.as_ref()) {
            input.write_all(&[root.join(SUBTREE_CONTROL).as_os_str().as_bytes(), b"\n"].concat())?;
        }
        write_control(root, SUBTREE_CONTROL, changes('+', &listed_in(&root.join("cgroup.controllers"))?))
    }
}

impl Drop for ControllerDelegation {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        if let Some(undoer) = &mut self.undoer {
            let _ = undoer.wait();
        }
        if write_control(&self.parent, "cgroup.procs", std::process::id()).is_ok() {
            let _ = fs::remove_dir(&self.leaf);
        }
    }
}

fn warn_of_no_undoer(parent: &Path, error: &io::Error) {
    tracing::warn!(
        "no process can join {} after this executor, since /bin/sh does not start: {error}",
        parent.display()
    );
}

/// Returns those of the controllers that the executor uses which a file lists.
fn listed_in(file: &Path) -> io::Result<Vec<&'static str>> {
    let text = fs::read_to_string(file)?;
    Ok([MEMORY, CPU].into_iter().filter(|&name| text.split_whitespace().any(|listed| listed == name)).collect())
}

/// Returns the text that turns controllers on or off, such as `+memory +cpu`.
fn changes(sign: char, controllers: &[&str]) -> String {
    controllers.iter().map(|name| format!("{sign}{name}")).collect::<Vec<_>>().join(" ")
}
