//! A file that a job has named for its output. It is opened with the job's rights, and not with the supervisor's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::close;
use rustix::fs::OFlags;

use super::command;
use super::protocol::{OutputFileSpec, ProcessSpec};
use super::rights::{with_rights_of, with_umask_of};

/// An open output file. Its errors are sentences for the job's owner.
pub struct OutputFile {
    pub file: File,
    path: PathBuf,
}

impl OutputFile {
    /// Opens the file as `process` would, and makes the folders that it lacks.
    pub fn open(spec: &OutputFileSpec, process: &ProcessSpec) -> Result<Self, String> {
        let path = process.directory.join(&spec.path);
        // Otherwise the working directory would be made, on a node that lacks it.
        command::check_directory(process)?;
        match with_rights_of(process, || with_umask_of(process, || create(&path, spec.is_shared))) {
            Ok(file) => Ok(Self { file, path }),
            Err(error) => Err(describe(&path, &error)),
        }
    }

    pub fn write(&self, data: &[u8]) -> Result<(), String> {
        (&self.file).write_all(data).map_err(|error| describe(&self.path, &error))
    }

    /// A network file system may report a failed write only here.
    pub fn close(self) -> Result<(), String> {
        close(self.file).map_err(|error| describe(&self.path, &error.into()))
    }
}

fn describe(path: &Path, error: &io::Error) -> String {
    format!("cannot write its output to {}: {error}", path.display())
}

fn create(path: &Path, is_shared: bool) -> io::Result<File> {
    if let Some(parent) = path.parent().filter(|parent| !parent.exists()) {
        fs::create_dir_all(parent)?;
    }
    // A named pipe or a terminal could block the supervisor, which must always be able to stop its run.
    let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits() as i32;
    let file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
    let metadata = file.metadata()?;
    let is_null = metadata.file_type().is_char_device() && metadata.rdev() == fs::metadata("/dev/null")?.rdev();
    if !metadata.is_file() && !is_null {
        return Err(io::Error::other("it is not a plain file"));
    }
    if !is_shared && metadata.len() > 0 {
        file.set_len(0)?;
    }
    Ok(file)
}
