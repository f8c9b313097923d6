//! The message layer's arrows run one way: no module imports one that imports it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

type Graph = BTreeMap<String, BTreeSet<String>>;

fn entries(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The name after each `prefix` in a file's code, leaving out its comments and tests.
fn names_after(prefix: &str, file: &Path) -> BTreeSet<String> {
    let source = fs::read_to_string(file).unwrap();
    let code = source.split("#[cfg(test)]\nmod tests").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let rests = lines.flat_map(|line| line.split(prefix).skip(1));
    rests
        .map(|rest| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect())
        .collect()
}

/// The modules of a directory, each with the siblings that it names.
fn graph(dir: &Path) -> Graph {
    let modules = entries(dir).into_iter().filter(|path| !path.ends_with("mod.rs"));
    let imports = |path: &Path| match path.is_dir() {
        true => {
            entries(path).iter().flat_map(|file| names_after("crate::message::", file)).collect()
        }
        false => names_after("super::", path),
    };
    modules
        .map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), imports(&path)))
        .collect()
}

/// What is left after removing, again and again, the modules that import none that is left.
fn tangle(mut graph: Graph) -> Graph {
    while let Some(leaf) =
        graph.keys().find(|name| graph[*name].iter().all(|n| !graph.contains_key(n)))
    {
        graph.remove(&leaf.clone());
    }
    graph
}

#[test]
fn no_module_of_the_message_layer_imports_one_that_imports_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/message");
    for dir in entries(&root).into_iter().filter(|path| path.is_dir()).chain([root.clone()]) {
        let graph = graph(&dir);
        // A name that is no sibling comes from the parent, which imports its children.
        let strays: Vec<_> =
            graph.values().flatten().filter(|name| !graph.contains_key(*name)).collect();
        assert!(strays.is_empty(), "modules of {dir:?} import {strays:?} from their parent");
        assert_eq!(tangle(graph), Graph::new(), "in {dir:?}");
    }
    let mut reversed = graph(&root);
    reversed.get_mut("requests").unwrap().insert("driver".into());
    assert!(tangle(reversed).contains_key("requests"), "an arrow back goes unnoticed");
}
