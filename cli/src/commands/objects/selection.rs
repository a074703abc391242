//! The arguments that say which objects `get`, `describe` and `delete` are about, and the fetching of those objects.

use anyhow::{Context, Result, bail, ensure};
use muster_client::Client;
use muster_client::v1::ListObjectsRequest;
use muster_model::job_reference::JobReference;
use muster_workloads::ObjectKind;

use super::manifests::{DEFAULT_NAMESPACE, KindedManifest};

/// Objects as kubectl names them: by kind and name, narrowed by namespace and labels.
#[derive(clap::Args)]
pub struct ObjectSelectionArgs {
    /// The objects: `KIND [NAME...]`, or `KIND/NAME...`.
    ///
    /// Several kinds may be given with commas between them, and the kind `all` stands for every kind of workload.
    #[arg(value_name = "KIND")]
    words: Vec<String>,
    /// The objects' namespace, if it is not "default".
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Take the objects of every namespace.
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// Take only the objects whose labels match, such as `app=web,tier in (a,b),!canary`.
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
}

/// One object that the command line names, or all objects of a kind.
pub struct ObjectPattern<'a> {
    pub kind: &'static ObjectKind,
    /// `None` stands for every object of the kind.
    pub name: Option<&'a str>,
}

impl ObjectSelectionArgs {
    /// Returns the words if they all name jobs or arrays. No kind can be mistaken for one, since an id starts with a
    /// digit.
    pub fn job_ids(&self) -> Option<&[String]> {
        let are_ids = !self.words.is_empty() && self.words.iter().all(|word| word.parse::<JobReference>().is_ok());
        are_ids.then_some(&self.words[..])
    }

    /// Reads the positional arguments.
    pub fn patterns(&self) -> Result<Vec<ObjectPattern<'_>>> {
        let mut patterns = Vec::new();
        match &self.words[..] {
            [] => bail!("name a kind, such as jobs, or all"),
            [first, ..] if first.contains('/') => {
                for word in &self.words {
                    let (kind, name) = word.split_once('/').with_context(|| format!("{word:?} is not KIND/NAME"))?;
                    patterns.push(ObjectPattern { kind: ObjectKind::from_user_input(kind)?, name: Some(name) });
                }
            }
            [word] if word == "all" => {
                let workloads = ObjectKind::all().filter(|kind| kind.is_workload());
                patterns.extend(workloads.map(|kind| ObjectPattern { kind, name: None }));
            }
            [kinds] => {
                for kind in kinds.split(',') {
                    patterns.push(ObjectPattern { kind: ObjectKind::from_user_input(kind)?, name: None });
                }
            }
            [kind, names @ ..] => {
                let kind = ObjectKind::from_user_input(kind)?;
                patterns.extend(names.iter().map(|name| ObjectPattern { kind, name: Some(name) }));
            }
        }
        if self.all_namespaces || self.selector.is_some() {
            ensure!(patterns.iter().all(|pattern| pattern.name.is_none()), "a name goes with neither -A nor -l");
        }
        Ok(patterns)
    }

    /// Fetches the objects from the server. An object that is named must exist.
    pub async fn fetch(&self, client: &Client) -> Result<Vec<KindedManifest>> {
        let namespace = if self.all_namespaces { "" } else { self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE) };
        let mut objects = Vec::new();
        for ObjectPattern { kind, name } in self.patterns()? {
            let texts = match name {
                Some(name) => vec![client.object(kind.key(namespace, name).into()).await?],
                None => self.list_all(client, kind, namespace).await?,
            };
            for text in texts {
                objects.push(KindedManifest { kind, document: serde_json::from_str(&text)? });
            }
        }
        Ok(objects)
    }

    /// Returns the JSON text of every object of a kind that matches the selector.
    async fn list_all(&self, client: &Client, kind: &ObjectKind, namespace: &str) -> Result<Vec<String>> {
        let mut request = ListObjectsRequest {
            resource: kind.resource.into(),
            namespace: namespace.into(),
            label_selector: self.selector.clone().unwrap_or_default(),
            page_token: String::new(),
        };
        let mut texts = Vec::new();
        loop {
            let page = client.list_objects(request.clone()).await?;
            texts.extend(page.json);
            if page.next_page_token.is_empty() {
                return Ok(texts);
            }
            request.page_token = page.next_page_token;
        }
    }
}
