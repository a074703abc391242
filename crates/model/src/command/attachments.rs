//! A command's *attachments*: the caller's environment, a copied script and other files.
//!
//! They are as private as a secret's value, so they never enter the journal. Those of one call are a *bundle*, which is
//! one encrypted file beside the secrets. A job has only an [`AttachmentRef`].

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use muster_proto::v1::{AttachedFiles, AttachmentBundle, Attachments, JobSpec, Submit};
use prost::Message;

use crate::{Invalid, excerpt, require};

/// The annotation with a job's [`AttachmentRef`].
pub const ANNOTATION: &str = "muster/attachments";
/// The environment variable that names the directory with a job's files.
pub const FILES_VARIABLE: &str = "MUSTER_FILES";
/// Where a container finds that directory.
pub const FILES_IN_CONTAINER: &str = "/muster/files";
/// The limit on the attachments of one call together.
pub const MAX_BYTES: usize = 8 << 20;
/// How a server's refusal begins if it has nowhere to put attachments. A client may then do without the environment.
pub const NOT_KEPT: &str = "this cell keeps no secrets for commands";

/// Names a job's attachments, as `DIGEST` or `DIGEST/FILE_SET`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttachmentRef {
    /// A keyed hash of the bundle, so that equal bundles are kept once, and nobody can test a guess at one.
    pub digest: u128,
    /// An index into the bundle's `file_sets`, if the job has files.
    pub file_set: Option<usize>,
}

impl AttachmentRef {
    pub fn of(spec: &JobSpec) -> Result<Option<Self>, Invalid> {
        Self::read(&spec.annotations)
    }

    pub fn read(annotations: &BTreeMap<String, String>) -> Result<Option<Self>, Invalid> {
        let Some(text) = annotations.get(ANNOTATION) else { return Ok(None) };
        let malformed = |_| Invalid(format!("{ANNOTATION} is {:?}, which Muster has not written", excerpt(text)));
        let (digest, file_set) = text.split_once('/').map_or((&**text, None), |(digest, set)| (digest, Some(set)));
        let digest = u128::from_str_radix(digest, 16).map_err(malformed)?;
        Ok(Some(Self { digest, file_set: file_set.map(str::parse).transpose().map_err(malformed)? }))
    }

    /// Takes the job's part out of its bundle.
    pub fn select(self, bundle: &AttachmentBundle) -> Result<Attachments, Invalid> {
        let files = match self.file_set.map(|index| bundle.file_sets.get(index)) {
            Some(Some(set)) => set.files.clone(),
            Some(None) => return Err(Invalid(format!("{ANNOTATION} names files that were never sent"))),
            None => BTreeMap::new(),
        };
        Ok(Attachments { environment: bundle.environment.clone(), account: bundle.account.clone(), files })
    }
}

impl fmt::Display for AttachmentRef {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", self.digest)?;
        self.file_set.map_or(Ok(()), |index| write!(formatter, "/{index}"))
    }
}

/// Names a bundle's file. It depends on the job's owner, so a copy of another user's annotation leads to no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BundleId(pub u128);

impl BundleId {
    /// The state is indexed by the result, so this can never change.
    pub fn new(owner: &str, digest: u128) -> Self {
        let hash = blake3::Hasher::new().update(&digest.to_be_bytes()).update(owner.as_bytes()).finalize();
        Self(u128::from_be_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes")))
    }

    /// Returns the bundles that the jobs of a submission name.
    pub fn all_of(owner: &str, submit: &Submit) -> impl Iterator<Item = Self> {
        let references = submit.specs.iter().filter_map(|spec| AttachmentRef::of(spec).ok()?);
        let digests: BTreeSet<_> = references.map(|reference| reference.digest).collect();
        digests.into_iter().map(move |digest| Self::new(owner, digest))
    }
}

/// Gathers the attachments of one call.
pub(super) struct BundleBuilder {
    environment: Vec<Vec<u8>>,
    account: String,
    /// The index of each distinct set of files.
    file_sets: BTreeMap<BTreeMap<String, Vec<u8>>, usize>,
}

impl BundleBuilder {
    pub fn new(environment: Vec<Vec<u8>>, account: String) -> Result<Self, Invalid> {
        for (index, entry) in environment.iter().enumerate() {
            // The entry is private, so the message does not quote it.
            let is_well_formed = split_variable(entry).is_some() && !entry.contains(&0);
            require!(is_well_formed, "environment[{index}] must be NAME=VALUE, without a zero byte");
        }
        Ok(Self { environment, account, file_sets: BTreeMap::new() })
    }

    /// Returns the index of the set, or `None` if it is empty.
    pub fn add_files(&mut self, files: BTreeMap<String, Vec<u8>>) -> Result<Option<usize>, Invalid> {
        for name in files.keys() {
            let rule = "must be up to 253 letters, digits, dots, dashes and underscores";
            require!(is_file_name(name), "the name of the file {:?} {rule}", excerpt(name));
        }
        let next = self.file_sets.len();
        Ok((!files.is_empty()).then(|| *self.file_sets.entry(files).or_insert(next)))
    }

    /// Returns `None` if there is nothing to keep.
    pub fn finish(self) -> Result<Option<AttachmentBundle>, Invalid> {
        let Self { environment, account, file_sets: indexes } = self;
        if environment.is_empty() && indexes.is_empty() {
            return Ok(None);
        }
        let mut file_sets = vec![AttachedFiles::default(); indexes.len()];
        for (files, index) in indexes {
            file_sets[index].files = files;
        }
        let bundle = AttachmentBundle { environment, account, file_sets };
        let size = bundle.encoded_len();
        require!(size <= MAX_BYTES, "the environment, scripts and files have {size} bytes; the limit is {MAX_BYTES}");
        Ok(Some(bundle))
    }
}

/// Splits an entry of an environment into its name and its value. As in the C library, a name may begin with `=`.
pub fn split_variable(entry: &[u8]) -> Option<(&[u8], &[u8])> {
    let equals = 1 + entry.iter().skip(1).position(|&byte| byte == b'=')?;
    Some((&entry[..equals], &entry[equals + 1..]))
}

/// The rule is Kubernetes' for the keys of a secret, since the files become one there.
pub fn is_file_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=253).contains(&name.len()) && name.bytes().all(is_allowed) && name != "." && !name.starts_with("..")
}
