//! The arrows run one way: no files under `src`, `capi/src` or `openmpi` import each other in a circle,
//! and no directories do. Tests are left out.
//!
//! A Rust file imports the file that defines each item that it names, however many `use`s lie between.
//! So a `mod.rs` that only hands on its children's items is in no circle.
//!
//! A C file imports what it includes in quotes. A `.c` file counts as one with the header of its own
//! name or, if there is none, with the header that is named after its directory.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The text of each file, by its path in the repository.
type Sources = BTreeMap<PathBuf, String>;
/// A Rust path, such as `["crate", "error", "Error"]`.
type Names = Vec<String>;

/// What a Rust file's code mentions.
#[derive(Default)]
struct Mentions {
    paths: Vec<Names>,
    /// What each name that a `use` brings in stands for.
    uses: BTreeMap<String, Names>,
    /// The modules that it declares with `mod NAME;`.
    children: BTreeSet<String>,
}

impl Mentions {
    /// `depth` is the number of inline modules around the code, each of which takes up one `super`.
    fn scan(&mut self, code: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(code);
        let mut rest = &tokens[..];
        while let [first, after @ ..] = rest {
            rest = match (first.to_string().as_str(), after) {
                ("#", [test, item @ ..]) if test.to_string().replace(' ', "") == "[cfg(test)]" => {
                    let is_end = |token| is(token, ';') || braced(token).is_some();
                    &item[item.iter().position(is_end).map_or(item.len(), |end| end + 1)..]
                }
                ("pub", [TokenTree::Group(_visibility), item @ ..]) => item,
                ("mod", [name, body, next @ ..]) => {
                    match braced(body) {
                        Some(body) => self.scan(body, depth + 1),
                        None => _ = self.children.insert(name.to_string()),
                    }
                    next
                }
                ("use", _) => self.path(Names::new(), after, depth, true),
                (_, [a, b, ..]) if is(a, ':') && is(b, ':') && is_name(first) => {
                    self.path(Names::new(), rest, depth, false)
                }
                _ => {
                    if let TokenTree::Group(group) = first {
                        self.scan(group.stream(), depth);
                    }
                    after
                }
            };
        }
    }

    /// Reads the path, or the tree of paths, that `tokens` start with. It returns what follows.
    fn path<'a>(
        &mut self,
        mut names: Names,
        mut tokens: &'a [TokenTree],
        depth: usize,
        is_use: bool,
    ) -> &'a [TokenTree] {
        while let [first, after @ ..] = tokens {
            if let Some(list) = braced(first) {
                let list = Vec::from_iter(list);
                for branch in list.split(|token| is(token, ',')).filter(|b| !b.is_empty()) {
                    self.path(names.clone(), branch, depth, is_use);
                }
                return after;
            }
            if !is_name(first) {
                break;
            }
            names.extend(Some(first.to_string()).filter(|name| name != "self"));
            tokens = after;
            match after {
                [a, b, next @ ..] if is(a, ':') && is(b, ':') => tokens = next,
                _ => break,
            }
        }
        names.drain(..names.iter().take(depth).take_while(|name| *name == "super").count());
        let alias = match tokens {
            [word, alias, ..] if word.to_string() == "as" => Some(alias.to_string()),
            _ => names.last().cloned(),
        };
        self.uses.extend(alias.filter(|_| is_use).map(|alias| (alias, names.clone())));
        self.paths.push(names);
        tokens
    }
}

fn is(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

fn is_name(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Ident(_))
}

fn braced(token: &TokenTree) -> Option<TokenStream> {
    let TokenTree::Group(group) = token else { return None };
    (group.delimiter() == Delimiter::Brace).then(|| group.stream())
}

/// The modules of one crate, by their paths from its root.
struct Crate(BTreeMap<Names, (PathBuf, Mentions)>);

impl Crate {
    fn read(sources: &Sources, root: &Path) -> Self {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![(Names::new(), root.to_owned())]);
        while let Some((module, file)) = unread.pop() {
            let mut mentions = Mentions::default();
            mentions.scan(sources[&file].parse().unwrap(), 0);
            for name in &mentions.children {
                let child = [&module[..], std::slice::from_ref(name)].concat();
                let place = root.with_file_name(child.join("/"));
                // The command takes one module from the library's directory, with `#[path]`.
                let places = [place.with_extension("rs"), place.join("mod.rs")].into_iter();
                let mut places = places.chain([format!("src/{name}.rs").into()]);
                let found = places.find(|place| sources.contains_key(place));
                unread.push((child, found.unwrap_or_else(|| panic!("{place:?} has no file"))));
            }
            modules.insert(module, (file, mentions));
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `module`. Another crate's item belongs to the last
    /// module on the way to it.
    fn resolve(&self, module: &[String], path: &[String]) -> Names {
        let ([name, rest @ ..], (_, mentions)) = (path, &self.0[module]) else {
            return module.to_vec();
        };
        match (name.as_str(), mentions.uses.get(name)) {
            ("crate", _) => self.resolve(&[], rest),
            ("super", _) => self.resolve(&module[..module.len() - 1], rest),
            _ if mentions.children.contains(name) => {
                self.resolve(&[module, &path[..1]].concat(), rest)
            }
            (_, Some(used)) if used[0] != *name => self.resolve(module, &[used, rest].concat()),
            _ => module.to_vec(),
        }
    }
}

fn rust_imports(sources: &Sources) -> Vec<(PathBuf, PathBuf)> {
    let mut imports = Vec::new();
    for root in sources.keys().filter(|file| file.ends_with("lib.rs") || file.ends_with("main.rs"))
    {
        let modules = Crate::read(sources, root);
        for (module, (file, mentions)) in &modules.0 {
            let definer = |path: &Names| modules.0[&modules.resolve(module, path)].0.clone();
            imports.extend(mentions.paths.iter().map(|path| (file.clone(), definer(path))));
        }
    }
    imports
}

fn c_imports(sources: &Sources) -> Vec<(PathBuf, PathBuf)> {
    let mut imports = Vec::new();
    for (file, text) in sources.iter().filter(|(file, _)| file.extension().unwrap() != "rs") {
        let dir = file.parent().unwrap();
        let headers = [file, &dir.join(dir.file_name().unwrap())].map(|at| at.with_extension("h"));
        let unit = headers.iter().find(|header| sources.contains_key(*header)).unwrap_or(file);
        for name in text.lines().filter_map(|line| line.strip_prefix("#include \"")) {
            let mut included = dir.to_owned();
            for part in name.split('"').next().unwrap().split('/') {
                if part == ".." { _ = included.pop() } else { included.push(part) }
            }
            imports.extend(sources.contains_key(&included).then(|| (unit.clone(), included)));
        }
    }
    imports
}

/// Each arrow that is part of a circle. One between directories also gives an import that causes it.
///
/// An import counts between the two entries of the nearest directory that has both files. A circle of
/// files is therefore always one of such entries too.
fn circles(sources: &Sources) -> Vec<String> {
    let mut arrows = BTreeMap::new();
    for (from, to) in rust_imports(sources).into_iter().chain(c_imports(sources)) {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let [a, b] = [&from, &to].map(|file| PathBuf::from_iter(file.iter().take(shared + 1)));
        if a != b {
            arrows.insert((a, b), format!("{} -> {}", from.display(), to.display()));
        }
    }
    let leads = |start: &PathBuf, goal: &PathBuf| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(entry) = next.pop() {
            let onward = arrows.keys().filter(|(from, _)| from == entry).map(|(_, to)| to);
            next.extend(onward.filter(|&to| seen.insert(to)));
        }
        seen.contains(goal)
    };
    arrows.iter().filter(|((from, to), _)| leads(to, from)).map(|(_, why)| why.clone()).collect()
}

fn read_tree(path: &Path, sources: &mut Sources) {
    let on_disk = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    if path.extension().is_some_and(|kind| kind == "rs" || kind == "c" || kind == "h") {
        sources.insert(path.into(), fs::read_to_string(on_disk).unwrap());
    } else if on_disk.is_dir() && !path.ends_with("tests") && !path.ends_with("build") {
        for entry in fs::read_dir(on_disk).unwrap() {
            read_tree(&path.join(entry.unwrap().file_name()), sources);
        }
    }
}

#[test]
fn no_files_or_directories_import_each_other_in_a_circle() {
    let mut sources = Sources::new();
    let trees = ["src", "capi/src", "openmpi"];
    trees.iter().for_each(|tree| read_tree(Path::new(tree), &mut sources));
    let imports = [rust_imports(&sources), c_imports(&sources)].concat();
    for tree in trees {
        let is_within = |file: &PathBuf| file.starts_with(tree);
        let has_some = imports.iter().any(|(from, to)| from != to && is_within(from));
        assert!(has_some, "no import was found in {tree}");
    }
    let circles = circles(&sources);
    assert!(circles.is_empty(), "these imports are in circles:\n{}", circles.join("\n"));
}

/// The circles of a small tree that has none, once `line` has been added to `file`.
fn circles_with(file: &str, line: &str) -> Vec<String> {
    let files = [
        ("src/lib.rs", "mod high; mod low; pub use high::Top; fn own() { low::f() }"),
        ("src/low.rs", "pub fn f() {}"),
        ("src/high/mod.rs", "mod base; mod top; pub use self::{base::Base, top::Peak as Top};"),
        ("src/high/base.rs", "pub struct Base;"),
        ("src/high/top.rs", "use super::Base; use crate::low; pub struct Peak;"),
        ("c/low/low.h", ""),
        ("c/low/any.c", "#include \"low.h\""),
        ("c/low/own.h", "#include \"low.h\""),
        ("c/low/own.c", "#include \"own.h\""),
        ("c/high/main.c", "#include \"../low/own.h\""),
        ("c/high/other.h", ""),
    ];
    let mut sources = Sources::from(files.map(|(file, text)| (file.into(), text.into())));
    *sources.get_mut(Path::new(file)).unwrap() += &format!("\n{line}\n");
    circles(&sources)
}

#[test]
fn an_arrow_back_is_noticed_however_it_is_written() {
    for (file, line, arrow) in [
        ("src/high/base.rs", "use super::top::Peak;", "base.rs -> src/high/top.rs"),
        ("src/high/base.rs", "use crate::{low, high::{Top}};", "base.rs -> src/high/top.rs"),
        ("src/high/base.rs", "fn f() { g!($crate::Top) }", "base.rs -> src/high/top.rs"),
        ("src/high/base.rs", "mod a { use super::super::Top; }", "base.rs -> src/high/top.rs"),
        ("src/high/base.rs", "use super::*;", "base.rs -> src/high/mod.rs"),
        ("src/low.rs", "use crate::own;", "low.rs -> src/lib.rs"),
        ("src/low.rs", "use crate::high::Base;", "low.rs -> src/high/base.rs"),
        ("c/low/any.c", "#include \"own.h\"", "low.h -> c/low/own.h"),
        ("c/low/own.c", "#include \"../high/other.h\"", "own.h -> c/high/other.h"),
    ] {
        let circles = circles_with(file, line);
        assert!(circles.iter().any(|found| found.ends_with(arrow)), "{line} gives {circles:?}");
    }
}

#[test]
fn comments_strings_and_tests_import_nothing() {
    for line in [
        "/// See [`crate::Top`].\nconst NAME: &str = \"crate::Top\";",
        "#[cfg(test)] mod tests { use crate::Top; }",
        "#[cfg(test)] use crate::Top;",
        "pub(in crate::high) struct Other;",
    ] {
        assert_eq!(circles_with("src/high/base.rs", line), [""; 0], "{line}");
    }
}
