//! Makes the files and directories behind a local job's volumes.
//!
//! A *data volume* is one whose files come from secrets and config maps, which arrive with the lease. The only other
//! kind that the local executor has is `emptyDir`. Both are made inside the run's directory, and go with it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Component, Path, PathBuf};

use muster_proto::core::{KeyToPath, PodSpec, VolumeMount, VolumeSource};
use rustix::process::geteuid;

use super::supervisor::protocol::UserIds;
use crate::lease::{DataObjectName, Lease};

/// Kubernetes' default for the files of a data volume.
const DEFAULT_MODE: i32 = 0o644;

/// A script may run itself again by its path.
const ATTACHED_FILE_MODE: i32 = 0o555;

/// The volumes of one run's pod.
pub struct PodVolumes<'a> {
    pub lease: &'a Lease,
    pub pod: &'a PodSpec,
    pub run_directory: &'a Path,
}

impl PodVolumes<'_> {
    /// Writes the data volume that `mount` names, and returns the file or directory to mount. Returns `None` for any
    /// other kind of volume. Each container gets a copy of its own, which only `run_as`, its user, can reach.
    pub fn write_data_volume(
        &self,
        container_index: usize,
        mount: &VolumeMount,
        run_as: Option<UserIds>,
    ) -> Result<Option<PathBuf>, String> {
        let Some(volume_index) = self.index_of(mount) else { return Ok(None) };
        let source = self.pod.volumes[volume_index].volume_source.as_ref();
        let Some(volume) = source.and_then(DataVolume::from_source) else { return Ok(None) };
        if !mount.sub_path_expr().is_empty() {
            return Ok(None);
        }
        let root = self.container_directory(container_index).join(volume_index.to_string());
        // A container may mount one volume several times.
        if !root.exists() {
            let what = format!("volume {:?}", mount.name());
            self.write_files(&what, container_index, &root, volume.files(self.lease)?, run_as)?;
        }
        let mounted = if mount.sub_path().is_empty() { root } else { join_within(&root, mount.sub_path())? };
        if !mounted.exists() {
            return Err(format!("volume {:?} has no {:?}", mount.name(), mount.sub_path()));
        }
        Ok(Some(mounted))
    }

    /// Returns the directory that has a container's copy of a command's files, once they are written.
    pub fn attached_files_directory(&self, container_index: usize) -> PathBuf {
        self.container_directory(container_index).join("files")
    }

    /// Writes the files that came with a command, and returns their directory, or `None` if there are none.
    pub fn write_attached_files(
        &self,
        container_index: usize,
        run_as: Option<UserIds>,
    ) -> Result<Option<PathBuf>, String> {
        let Some(files) = self.lease.attached_files() else { return Ok(None) };
        let root = self.attached_files_directory(container_index);
        let files = files.iter().map(|(path, content)| VolumeFile { path, content, mode: ATTACHED_FILE_MODE });
        self.write_files("the command's files", container_index, &root, files.collect(), run_as)?;
        Ok(Some(root))
    }

    fn write_files(
        &self,
        what: &str,
        container_index: usize,
        root: &Path,
        files: Vec<VolumeFile>,
        run_as: Option<UserIds>,
    ) -> Result<(), String> {
        // Only root can give files away. Under another user's runtime, the ids are those within the container.
        let owner = run_as.filter(|_| geteuid().is_root());
        let failed = |error: io::Error| format!("cannot write {what}: {error}");
        fs::create_dir_all(root).map_err(failed)?;
        set_access(&self.container_directory(container_index), 0o700, owner).map_err(failed)?;
        set_access(root, 0o755, owner).map_err(failed)?;
        files.iter().try_for_each(|file| file.write(&join_within(root, file.path)?, root, owner).map_err(failed))
    }

    fn container_directory(&self, container_index: usize) -> PathBuf {
        self.run_directory.join(format!(".volumes-{container_index}"))
    }

    /// Returns the directory of the `emptyDir` volume that `mount` names, which all containers share. Any other kind of
    /// volume is an error.
    pub fn create_empty_dir(&self, mount: &VolumeMount) -> Result<PathBuf, String> {
        let name = mount.name();
        let index = self.index_of(mount).ok_or_else(|| format!("the pod has no volume {name:?}"))?;
        // A volume that names no source is an emptyDir too.
        let source = self.pod.volumes[index].volume_source.clone().unwrap_or_default();
        let has_other_source = VolumeSource { empty_dir: None, ..source } != VolumeSource::default();
        if has_other_source || !mount.sub_path().is_empty() || !mount.sub_path_expr().is_empty() {
            return Err(format!(
                "volume {name:?} needs Kubernetes: only a whole emptyDir, a secret or a config map can be mounted"
            ));
        }
        let directory = self.run_directory.join(format!("volume-{index}"));
        let failed = |error: io::Error| format!("cannot make {}: {error}", directory.display());
        fs::create_dir_all(&directory).map_err(failed)?;
        fs::set_permissions(&directory, Permissions::from_mode(0o777)).map_err(failed)?;
        Ok(directory)
    }

    fn index_of(&self, mount: &VolumeMount) -> Option<usize> {
        self.pod.volumes.iter().position(|volume| volume.name() == mount.name())
    }
}

/// A `secret` or `configMap` volume, or a `projected` volume that combines several of those.
struct DataVolume<'a> {
    sources: Vec<DataSource<'a>>,
    default_mode: Option<i32>,
}

/// One secret or config map of a volume.
struct DataSource<'a> {
    reference: DataObjectName<'a>,
    /// The keys that become files. If there are none, every key does.
    items: &'a [KeyToPath],
}

impl<'a> DataVolume<'a> {
    /// Returns `None` for a volume of any other kind.
    fn from_source(source: &'a VolumeSource) -> Option<Self> {
        if let Some(secret) = &source.secret {
            let reference =
                DataObjectName { is_secret: true, name: secret.secret_name(), is_optional: secret.optional() };
            let sources = vec![DataSource { reference, items: &secret.items }];
            return Some(Self { sources, default_mode: secret.default_mode });
        }
        if let Some(config_map) = &source.config_map {
            let reference = DataObjectName::config_map(&config_map.local_object_reference, config_map.optional());
            let sources = vec![DataSource { reference, items: &config_map.items }];
            return Some(Self { sources, default_mode: config_map.default_mode });
        }
        let projected = source.projected.as_ref()?;
        let mut sources = Vec::new();
        for projection in &projected.sources {
            if let Some(secret) = &projection.secret {
                let reference = DataObjectName::secret(&secret.local_object_reference, secret.optional());
                sources.push(DataSource { reference, items: &secret.items });
            } else {
                let config_map = projection.config_map.as_ref()?;
                let reference = DataObjectName::config_map(&config_map.local_object_reference, config_map.optional());
                sources.push(DataSource { reference, items: &config_map.items });
            }
        }
        Some(Self { sources, default_mode: projected.default_mode })
    }

    fn files(&self, lease: &'a Lease) -> Result<Vec<VolumeFile<'a>>, String> {
        let default_mode = self.default_mode.unwrap_or(DEFAULT_MODE);
        let mut files = Vec::new();
        for &DataSource { reference, items } in &self.sources {
            let Some(object) = lease.data_object(reference)? else { continue };
            if items.is_empty() {
                files.extend(object.data.iter().map(|(path, content)| VolumeFile {
                    path,
                    content,
                    mode: default_mode,
                }));
            }
            for item in items {
                if let Some(content) = lease.data_value(reference, item.key())? {
                    files.push(VolumeFile { path: item.path(), content, mode: item.mode.unwrap_or(default_mode) });
                }
            }
        }
        Ok(files)
    }
}

struct VolumeFile<'a> {
    /// Relative to the volume, and as the job gave it.
    path: &'a str,
    content: &'a [u8],
    mode: i32,
}

impl VolumeFile<'_> {
    /// Writes the file at `destination`, with the directories that lead there from the volume's `root`.
    fn write(&self, destination: &Path, root: &Path, owner: Option<UserIds>) -> io::Result<()> {
        fs::create_dir_all(destination.parent().unwrap_or(root))?;
        for directory in destination.ancestors().skip(1).take_while(|directory| *directory != root) {
            set_access(directory, 0o755, owner)?;
        }
        fs::write(destination, self.content)?;
        set_access(destination, self.mode as u32 & 0o777, owner)
    }
}

fn set_access(path: &Path, mode: u32, owner: Option<UserIds>) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    chown(path, owner.map(|ids| ids.uid), owner.map(|ids| ids.gid))
}

/// Joins a path that the job gave to `directory`, and refuses one that is absolute or has `..`.
fn join_within(directory: &Path, path: &str) -> Result<PathBuf, String> {
    if !Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(format!("the path {path:?} leads out of its volume"));
    }
    Ok(directory.join(path))
}
