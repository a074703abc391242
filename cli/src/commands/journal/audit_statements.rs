//! The files of `muster audit`'s statements: which it believes, and where it writes its own.
//!
//! Beside the statement `FILE` are the folder `FILE.state`, with the state from which the next audit goes on, and after
//! an audit that failed `FILE.failed`. That one never replaces `FILE`, whose head may be all that shows the fault.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_audit::{AuditReport, AuditResult, Statement};
use muster_log::private;
use muster_model::{Position, files};
use muster_proof::{PublicKey, SigningKey, TrustedKeys};

use crate::input::read_file;
use crate::output::print_note;

/// Where the auditor's key is, below the home directory, unless a flag says otherwise.
const USUAL_KEY_PATH: &str = ".config/muster/auditor.key";

#[derive(clap::Args)]
pub struct StatementArgs {
    /// Write a signed statement of the result to this file. If it has one already, check only what is new since.
    ///
    /// The state from which the next audit goes on is kept in FILE.state. An audit that fails writes FILE.failed.
    #[arg(long, value_name = "FILE")]
    statement: Option<PathBuf>,
    /// The auditor's private key, which signs the statement. It is made if the file is absent.
    ///
    /// The default is ~/.config/muster/auditor.key.
    #[arg(long, env = "MUSTER_AUDITOR_KEY", value_name = "FILE")]
    signing_key: Option<PathBuf>,
    /// Another statement to rely on, such as an older release's or another auditor's. The flag may be repeated.
    #[arg(long = "trust", value_name = "FILE")]
    trusted: Vec<PathBuf>,
    /// The public key of another auditor whose statements count, or a file with it. The flag may be repeated.
    #[arg(long = "auditor", value_parser = PublicKey::from_argument, value_name = "PUBLIC")]
    auditors: Vec<PublicKey>,
    /// Check again what the statements cover. Their heads still count as anchors.
    #[arg(long)]
    whole: bool,
}

/// The statements that an audit starts with.
pub struct EarlierAudits {
    /// These have the signature of a trusted key.
    pub statements: Vec<Statement>,
    pub is_whole: bool,
    pub output: Option<StatementFile>,
}

/// Where an audit's statement goes. No other audit can use the file meanwhile.
pub struct StatementFile {
    path: PathBuf,
    pub state_folder: PathBuf,
    key: SigningKey,
    earlier: Option<Statement>,
    _lock: File,
}

impl StatementArgs {
    pub fn open(self) -> Result<EarlierAudits> {
        let usual_path = || std::env::home_dir().map(|home| home.join(USUAL_KEY_PATH));
        let key = match (self.signing_key.or_else(usual_path), &self.statement) {
            (path, Some(_)) => {
                Some(SigningKey::read_or_create(&path.context("there is no home, so give --signing-key")?)?)
            }
            (Some(path), None) if !self.trusted.is_empty() && path.exists() => Some(SigningKey::read(&path)?),
            _ => None,
        };
        let keys = TrustedKeys::new(self.auditors.into_iter().chain(key.iter().map(|key| key.public_key().clone())));
        let mut statements = self.trusted.iter().map(|path| read_statement(path, &keys)).collect::<Result<Vec<_>>>()?;
        let output = self.statement.zip(key).map(|(path, key)| StatementFile::open(path, key, &keys)).transpose()?;
        statements.extend(output.as_ref().and_then(|output| output.earlier.clone()));

        let failure =
            output.as_ref().map(|output| output.path.with_added_extension("failed")).filter(|path| path.exists());
        if let Some(path) = &failure {
            print_note(format_args!("An earlier audit failed, so all is checked while {} exists.", path.display()));
        }
        Ok(EarlierAudits { statements, is_whole: self.whole || failure.is_some(), output })
    }
}

impl StatementFile {
    fn open(path: PathBuf, key: SigningKey, keys: &TrustedKeys) -> Result<Self> {
        ensure!(!path.is_dir(), "{} is a directory, and --statement takes a file", path.display());
        let state_folder = path.with_added_extension("state");
        let lock = private::create_directory(&state_folder).and_then(|()| File::open(&state_folder));
        let lock = lock.with_context(|| format!("cannot use {}", state_folder.display()))?;
        lock.try_lock().with_context(|| format!("another audit is using {}", path.display()))?;
        // An empty file is what `mktemp` leaves.
        let exists = path.metadata().is_ok_and(|file| file.len() > 0);
        let earlier = exists.then(|| read_statement(&path, keys)).transpose()?;
        Ok(Self { path, state_folder, key, earlier, _lock: lock })
    }

    pub fn public_key(&self) -> &PublicKey {
        self.key.public_key()
    }

    /// Signs and stores the report's statement, and returns its path. `base` is where the journal's records begin.
    pub fn write(&self, report: &AuditReport, base: Position) -> Result<Option<PathBuf>> {
        let statement = Statement::of(report);
        let covers = |earlier: &Statement| {
            *statement.span.start() <= (base + 1).max(*earlier.span.start())
                && statement.span.end() >= earlier.span.end()
        };
        let (path, kept) = match &self.earlier {
            _ if statement.result == AuditResult::Failed => (Some(self.path.with_added_extension("failed")), None),
            Some(earlier) if !covers(earlier) => {
                print_note(format_args!(
                    "{} stays as it is, since it covers more than this audit.",
                    self.path.display()
                ));
                (None, earlier.kept_state)
            }
            _ => (Some(self.path.clone()), statement.kept_state),
        };
        if let Some(path) = &path {
            let note = self.key.sign(&statement.to_string())?;
            replace_file(path, &note).with_context(|| format!("cannot write {}", path.display()))?;
        }
        if let Some(kept) = kept {
            kept.remove_others(&self.state_folder)?;
        }
        Ok(path)
    }
}

fn read_statement(path: &Path, keys: &TrustedKeys) -> Result<Statement> {
    let note = read_file(path, |bytes| files::decode(bytes).map(String::from))?;
    let text = keys.open(&note).with_context(|| {
        format!("{} is no statement of this auditor, or of one that --auditor names", path.display())
    })?;
    text.parse::<Statement>().with_context(|| format!("cannot use {}", path.display()))
}

/// The file holds the old text or the whole new one, whenever the machine stops.
fn replace_file(path: &Path, text: &str) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    // A statement is for others to read, as far as the umask allows.
    let permissions = Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
