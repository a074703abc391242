//! Generates Rust from `schema/`. It uses protox, so that building Muster needs no `protoc`.
//!
//! It also gathers the text of those files and of all that they import, which `muster schema` hands out.

use std::error::Error;
use std::path::{Path, PathBuf};

use prost_types::{FileDescriptorProto, FileDescriptorSet};
use protox::file::{ChainFileResolver, DescriptorSetFileResolver, GoogleFileResolver, IncludeFileResolver};
use protox::prost_reflect::prost::Message;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed=schema");
    let out = PathBuf::from(std::env::var("OUT_DIR")?);
    let texts = out.join("schema");
    let package = kubernetes_package()?;
    let kubernetes = import_kubernetes_schema(&package, &["networking"], &texts)?;
    // These are only ever turned into JSON, which takes no generated code.
    let groups = ["apps", "authentication", "authorization", "autoscaling", "batch", "scheduling"];
    let bodies = import_kubernetes_schema(&package, &groups, &out.join("bodies"))?;
    std::fs::write(out.join("kubernetes_bodies.bin"), bodies.encode_to_vec())?;

    let mut resolver = ChainFileResolver::new();
    resolver.add(IncludeFileResolver::new("schema".into()));
    resolver.add(DescriptorSetFileResolver::new(kubernetes.clone()));
    resolver.add(GoogleFileResolver::new());
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(true).open_files(schema_files(Path::new("schema"))?)?;
    std::fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;

    let ours = compiler.include_source_info(true).file_descriptor_set();
    std::fs::write(out.join("schema_files.rs"), list_schema_texts(&ours, &texts)?)?;
    // Our messages keep a pod as bytes. That takes a pass of its own, or the typed PodSpec would not be generated.
    generate(
        ours,
        tonic_prost_build::configure()
            .include_file("messages.rs")
            .build_client(cfg!(feature = "grpc"))
            .build_server(cfg!(feature = "grpc"))
            .codec_path("crate::codec::SizeLimitedCodec")
            .extern_path(".k8s.io", "crate::k8s::io")
            .extern_path(".k8s.io.api.core.v1.PodSpec", "crate::EncodedPod")
            // These fields are large and mostly absent, so a box keeps the messages around them small.
            .boxed(".api.EventMessage.events.submitted")
            .boxed(".api.EventMessage.events.updated")
            .boxed(".api.EventMessage.events.failed")
            .boxed(".muster.v1.Record.basis")
            .boxed(".muster.v1.RunReport.detail")
            .boxed(".muster.state.Entry.kind.config")
            .boxed(".muster.state.Fact.cause")
            .boxed(".muster.state.Fact.detail")
            .boxed(".muster.state.Job.ending")
            .boxed(".muster.state.Run.notes"),
    )?;
    generate(kubernetes, tonic_prost_build::configure().include_file("kubernetes.rs"))
}

fn generate(files: FileDescriptorSet, builder: tonic_prost_build::Builder) -> Result<()> {
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    // These hold private values, so `redaction.rs` says how they are printed.
    let ours = ["AttachedFiles", "AttachmentBundle", "Attachments", "Command", "DataObject", "RunCommandsRequest"];
    let ours = ours.map(|name| format!(".muster.v1.{name}"));
    config.skip_debug(ours.iter().map(String::as_str).chain([".k8s.io.api.core.v1.EnvVar"]));
    // Ordered maps make the encoding of a message a function of its content.
    Ok(builder.btree_map(".").compile_fds_with_config(files, config)?)
}

fn schema_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(schema_files(&path)?);
        } else {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

/// Finds the folder with Kubernetes' own schema in the `k8s-rs-pb` package.
fn kubernetes_package() -> Result<PathBuf> {
    let output = std::process::Command::new(std::env::var("CARGO")?)
        .args(["metadata", "--format-version=1", "--locked"])
        .output()?;
    let metadata: serde_json::Value =
        serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
    let manifest = (metadata["packages"].as_array().into_iter().flatten())
        .find(|package| package["name"] == "k8s-rs-pb")
        .and_then(|package| package["manifest_path"].as_str())
        .ok_or("cargo metadata does not list k8s-rs-pb")?;
    Ok(Path::new(manifest).with_file_name("src/v1_35"))
}

/// Copies the schema of these API groups, and all that it imports, from `root` into `folder`, with the `k8s.io` prefix
/// that the package strips, and compiles it.
fn import_kubernetes_schema(root: &Path, groups: &[&str], folder: &Path) -> Result<FileDescriptorSet> {
    let top_files = || groups.iter().map(|group| format!("api/{group}/v1/generated.proto"));
    for file in protox::compile(top_files(), [root])?.file {
        let text = std::fs::read_to_string(root.join(file.name()))?
            .replace("\npackage ", "\npackage k8s.io.")
            .replace("\nimport \"", "\nimport \"k8s.io/")
            .replace(" .api.", " .k8s.io.api.")
            .replace(" .apimachinery.", " .k8s.io.apimachinery.");
        let copy = folder.join("k8s.io").join(file.name());
        std::fs::create_dir_all(copy.parent().ok_or("a file has a folder")?)?;
        std::fs::write(copy, text)?;
    }
    let mut set = protox::compile(top_files().map(|file| format!("k8s.io/{file}")), [folder])?;
    set.file.iter_mut().for_each(|file| file.source_code_info = None);
    Ok(set)
}

/// Returns Rust for an array with the path and the text of each file.
fn list_schema_texts(files: &FileDescriptorSet, kubernetes_folder: &Path) -> Result<String> {
    let mut list = Vec::new();
    for file in &files.file {
        let text = match file.name().split('/').next() {
            Some("google") => well_known_type_text(file),
            Some("k8s.io") => with_go_package(file, &std::fs::read_to_string(kubernetes_folder.join(file.name()))?),
            _ => with_go_package(file, &std::fs::read_to_string(Path::new("schema").join(file.name()))?),
        };
        list.push((file.name(), text));
    }
    Ok(format!("{list:?}"))
}

/// Go's generator refuses a file that names no Go package. Kubernetes' files name packages of another generator.
fn with_go_package(file: &FileDescriptorProto, text: &str) -> String {
    let lines: Vec<_> = text.lines().filter(|line| !line.starts_with("option go_package")).collect();
    format!("{}\n\noption go_package = \"musterschema/{}\";\n", lines.join("\n"), file.package().replace('.', "/"))
}

/// protox has protobuf's own files only as descriptors. Those that we import have nothing but messages of numbers.
fn well_known_type_text(file: &FileDescriptorProto) -> String {
    let options = file.options.clone().unwrap_or_default();
    let mut text = format!("syntax = \"proto3\";\n\npackage {};\n\n", file.package());
    text += &format!("option java_multiple_files = {};\n", options.java_multiple_files());
    for (name, value) in [
        ("java_package", options.java_package()),
        ("java_outer_classname", options.java_outer_classname()),
        ("go_package", options.go_package()),
        ("csharp_namespace", options.csharp_namespace()),
        ("objc_class_prefix", options.objc_class_prefix()),
    ] {
        text += &format!("option {name} = {value:?};\n");
    }
    for message in &file.message_type {
        text += &format!("\nmessage {} {{\n", message.name());
        for field in &message.field {
            let kind = field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase();
            text += &format!("  {kind} {} = {};\n", field.name(), field.number());
        }
        text += "}\n";
    }
    text
}
