//! Kubernetes manifests as JSON, and how they are read from files and directories.

use std::borrow::Cow;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_model::files::outline::Outline;
use muster_model::{Invalid, files, require};
use muster_workloads::ObjectKind;
use serde_json::Value as Json;

use crate::input::read_file;

/// The namespace of an object for which neither its manifest nor `--namespace` names one.
pub const DEFAULT_NAMESPACE: &str = "default";

/// An object's manifest, from a file or from the server, together with its kind.
pub struct KindedManifest {
    pub kind: &'static ObjectKind,
    pub document: Json,
}

impl KindedManifest {
    /// Returns a text field of the manifest's `metadata`, such as `name`. An absent field is empty.
    pub fn metadata(&self, field: &str) -> &str {
        self.document["metadata"][field].as_str().unwrap_or_default()
    }
}

/// A manifest that was read from a file.
pub struct ManifestInFile {
    pub manifest: KindedManifest,
    path: PathBuf,
    outline: Outline,
}

impl ManifestInFile {
    /// Puts the file, and the line of the field that it is about, before a message about the manifest.
    pub fn locate(&self, message: impl Display) -> String {
        format!("{}: {}", self.path.display(), with_line(&self.outline, Invalid(message.to_string())))
    }
}

fn with_line(outline: &Outline, error: Invalid) -> Invalid {
    match outline.line_for(&error.0) {
        Some(line) => error.within(format_args!("line {line}")),
        None => error,
    }
}

/// Reads every manifest in these files and directories. All are read before any is used, so that an unsupported kind
/// stops the whole command. A manifest that needs a namespace and has none gets `namespace`, or else the default.
pub fn read_manifests(paths: &[PathBuf], namespace: Option<&str>) -> Result<Vec<ManifestInFile>> {
    let mut found = Vec::new();
    for given in paths {
        for path in expand_directory(given).with_context(|| given.display().to_string())? {
            found.extend(read_file(&path, |bytes| parse_manifests(&path, bytes, namespace))?);
        }
    }
    ensure!(!found.is_empty(), "the files hold no manifest");
    Ok(found)
}

/// Returns the YAML and JSON files directly inside `path`, by name, or `path` itself if it is not a directory.
fn expand_directory(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut paths = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "yaml" || ending == "yml" || ending == "json"));
    paths.sort();
    Ok(paths)
}

fn parse_manifests(path: &Path, bytes: &[u8], namespace: Option<&str>) -> Result<Vec<ManifestInFile>, Invalid> {
    let text = files::decode(bytes)?;
    let text = json_stream_as_list(&text).map_or(text, Cow::Owned);
    let mut unread = with_outlines(files::parse_values(text.as_bytes())?, Outline::of_documents(&text));
    let mut found = Vec::new();
    while let Some((mut document, outline)) = unread.pop() {
        if let Some(items) = take_items(&mut document) {
            unread.extend(with_outlines(items, outline.items_of("items")));
        } else {
            let manifest = with_namespace(document, namespace).map_err(|error| with_line(&outline, error))?;
            found.push(ManifestInFile { manifest, path: path.into(), outline });
        }
    }
    Ok(found)
}

/// jq and `muster get --output json` print one JSON object after another, which is no YAML. This puts them into a
/// list, in which each keeps its lines.
fn json_stream_as_list(text: &str) -> Option<String> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<Json>();
    let mut objects = Vec::new();
    let mut start = 0;
    while stream.next().transpose().ok()?.is_some() {
        objects.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    (objects.len() > 1).then(|| format!(r#"{{"kind": "List", "items": [{}]}}"#, objects.join(",")))
}

/// Pairs documents with their outlines, the last first. Items that come from an alias have none.
fn with_outlines(documents: Vec<Json>, mut outlines: Vec<Outline>) -> Vec<(Json, Outline)> {
    outlines.resize_with(documents.len(), Outline::default);
    documents.into_iter().zip(outlines).rev().collect()
}

/// Returns the items of a list, such as kubectl prints. A kind's name may end in "List" although it is no list, so the
/// document must also have `items`. Those of a list such as `JobList` need not repeat their kind.
fn take_items(document: &mut Json) -> Option<Vec<Json>> {
    let item_kind = document["kind"].as_str()?.strip_suffix("List")?.to_owned();
    let mut items = match document.get_mut("items")? {
        Json::Array(items) => std::mem::take(items),
        Json::Null => Vec::new(),
        _ => return None,
    };
    for fields in items.iter_mut().filter_map(Json::as_object_mut).filter(|_| !item_kind.is_empty()) {
        fields.entry("kind").or_insert_with(|| item_kind.clone().into());
        fields.entry("apiVersion").or_insert_with(|| document["apiVersion"].clone());
    }
    Some(items)
}

/// Fills in the document's namespace if its kind has one. A namespace of its own must agree with `wanted`.
fn with_namespace(mut document: Json, wanted: Option<&str>) -> Result<KindedManifest, Invalid> {
    require!(document.is_object(), "a manifest must be a map, with apiVersion, kind and metadata");
    let kind = ObjectKind::from_document(&document)?;
    require!(document["metadata"].is_object(), "a {} has no metadata", kind.name);
    if kind.is_namespaced() {
        let namespace = &mut document["metadata"]["namespace"];
        if namespace.is_null() || *namespace == "" {
            *namespace = wanted.unwrap_or(DEFAULT_NAMESPACE).into();
        } else if let Some(own) = namespace.as_str() {
            require!(wanted.is_none_or(|wanted| wanted == own), "metadata.namespace is {own:?}, unlike --namespace");
        }
    }
    Ok(KindedManifest { kind, document })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn manifests_in_a_stream_of_json_or_a_typed_list_keep_their_lines() {
        let pod = r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}"#;
        let list = "{\"apiVersion\": \"v1\", \"kind\": \"PodList\", \"items\": [\n{\"metadata\": {}}]}";
        let found = parse_manifests(Path::new("file"), format!("{pod}\n{pod}\n{list}\n").as_bytes(), None).unwrap();
        let located: Vec<_> = found.iter().map(|found| found.locate("odd")).collect();
        assert_eq!(located, ["file: line 1: odd", "file: line 2: odd", "file: line 4: odd"]);
    }

    #[test]
    fn a_kind_that_is_only_named_like_a_list_is_refused() {
        let count = |text: &str| parse_manifests(Path::new("-"), text.as_bytes(), None).map(|found| found.len()).ok();
        let list = r#"{"kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}]}"#;
        assert_eq!(count(list), Some(1));
        assert_eq!(count(r#"{"apiVersion": "example.com/v1", "kind": "AccessList", "metadata": {}}"#), None);
    }
}
