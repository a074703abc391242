//! Keys in files.
//!
//! A private key's file has the key on one line, and then each of its handovers on a line, as a JSON string. Empty
//! lines and comments are passed over.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use muster_model::files;
use tempfile::NamedTempFile;

use crate::keys::PRIVATE_KEY_PREFIX;
use crate::{Error, PublicKey, SigningKey};

impl SigningKey {
    pub fn read(path: &Path) -> Result<Self, Error> {
        parse_private_key(&read_lines(path)?).map_err(|cause| failure(path, cause))
    }

    /// Reads the file, and first makes it with a new key if it is absent.
    pub fn read_or_create(path: &Path) -> Result<Self, Error> {
        if !path.exists() {
            match Self::generate().write(path, false) {
                // Another process was quicker, and its key counts.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                written => written.map_err(|error| failure(path, error))?,
            }
        }
        Self::read(path)
    }

    /// Makes a file with a new key. It fails if the file exists, since a key that is overwritten is lost.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let key = Self::generate();
        key.write(path, false).map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => failure(path, "the file exists; `muster key rotate` replaces a key"),
            _ => failure(path, error),
        })?;
        Ok(key)
    }

    /// Replaces the key in a file by its successor, and returns that.
    pub fn rotate(path: &Path) -> Result<Self, Error> {
        let successor = Self::read(path)?.successor();
        // A link is followed, or the old key would stay in use under its other name.
        path.canonicalize().and_then(|target| successor.write(&target, true)).map_err(|error| failure(path, error))?;
        Ok(successor)
    }

    /// Writes the file whole and for its owner alone, and makes it durable before anything is signed with its key.
    fn write(&self, path: &Path, replaces: bool) -> io::Result<()> {
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(directory)?;
        let mut file = NamedTempFile::new_in(directory)?;
        writeln!(file, "# Keep this file private. Its public key is {}", self.public_key())?;
        writeln!(file, "{}", self.private_text)?;
        for handover in self.handovers() {
            writeln!(file, "{}", serde_json::Value::from(handover.as_str()))?;
        }
        file.as_file().sync_all()?;
        if replaces {
            // A server that runs as another user than its operator must still be able to read its key.
            let old = path.metadata()?;
            std::os::unix::fs::fchown(file.as_file(), Some(old.uid()), Some(old.gid()))?;
            file.as_file().set_permissions(old.permissions())?;
            file.persist(path)?;
        } else {
            file.persist_noclobber(path)?;
        }
        File::open(directory)?.sync_all()
    }
}

impl PublicKey {
    /// Takes the text of a public key, or the path of a file with a public or a private key.
    pub fn from_argument(argument: &str) -> Result<Self, Error> {
        let path = Path::new(argument);
        match argument.parse() {
            Ok(key) => return Ok(key),
            Err(invalid) if argument.trim().is_empty() || argument.contains('+') && !path.exists() => {
                return Err(Error::Invalid(invalid));
            }
            Err(_) => {}
        }
        let lines = read_lines(path)?;
        let key = match &lines[..] {
            [first, ..] if first.starts_with(PRIVATE_KEY_PREFIX) => {
                parse_private_key(&lines).map(|key| key.public_key().clone()).map_err(String::from)
            }
            [line] => line.parse::<Self>().map_err(|invalid| invalid.0),
            _ => Err("it must have one line, with the public key".into()),
        };
        key.map_err(|cause| failure(path, cause))
    }
}

fn read_lines(path: &Path) -> Result<Vec<String>, Error> {
    let bytes = fs::read(path).map_err(|error| failure(path, error))?;
    let text = files::decode(&bytes).map_err(|error| failure(path, error))?;
    Ok(text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into).collect())
}

/// The errors repeat nothing of the file, which is secret.
fn parse_private_key(lines: &[String]) -> Result<SigningKey, &'static str> {
    const NO_KEY: &str = "it does not begin with a private key; `muster key generate` makes one";
    let (key, handovers) = lines.split_first().ok_or(NO_KEY)?;
    let handovers = handovers.iter().map(|line| serde_json::from_str(line)).collect::<Result<Vec<String>, _>>();
    let is_well_formed = handovers.is_ok();
    let key = SigningKey::parse(key, handovers.unwrap_or_default()).ok_or(NO_KEY)?;
    if is_well_formed {
        Ok(key)
    } else {
        Err("a line after the key is not a handover, as `muster key rotate` writes it")
    }
}

fn failure(path: &Path, cause: impl Display) -> Error {
    Error::KeyFile { path: path.display().to_string(), cause: cause.to_string() }
}
