//! The source has no circles: neither among its folders, nor among the files of one folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// A module may use only those before it.
const LAYERS: [&str; 14] = [
    "tuning", "model", "core", "os", "backend", "worker", "htcondor", "render", "cli", "daemon",
    "admin", "report", "check", "commands",
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each file by its module's path, such as `core/health`, with the code above its tests.
fn modules(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.file_stem().unwrap() == "tests" {
            continue;
        } else if path.is_dir() {
            found.extend(modules(&path));
        } else if let Some(name) =
            path.strip_prefix(source()).unwrap().to_str().unwrap().strip_suffix(".rs")
        {
            let text = fs::read_to_string(&path).unwrap();
            found.insert(name.to_owned(), text.split("\nmod tests {").next().unwrap().to_owned());
        }
    }
    found
}

/// The names that follow `prefix`, alone or in braces.
fn named_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let name =
        |text: &str| text.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let lists = code.split(prefix).skip(1).map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split([';', '{']).next().unwrap().split(',').map(name).collect(),
        None => vec![name(rest)],
    });
    lists.flatten().collect()
}

#[test]
fn a_module_uses_only_the_layers_below_it() {
    let rank = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    for (file, code) in modules(&source()).iter().filter(|it| !["lib", "main"].contains(&&**it.0)) {
        let own =
            rank(file.split('/').next().unwrap()).unwrap_or_else(|| panic!("{file} has no layer"));
        for used in named_after("crate::", code) {
            assert!(rank(&used).is_none_or(|it| it <= own), "{file} uses {used}");
        }
    }
}

#[test]
fn the_files_of_a_folder_use_each_other_in_no_circle() {
    let siblings = |(file, code): (String, String)| {
        let file = file.trim_end_matches("/mod").to_owned();
        let folder = file.rsplit_once('/').map_or("", |it| it.0).to_owned();
        let prefixes = ["super::".to_owned(), format!("crate::{}::", folder.replace('/', "::"))];
        let names = prefixes.iter().flat_map(|prefix| named_after(prefix, &code));
        (file, BTreeSet::from_iter(names.map(|name| format!("{folder}/{name}"))))
    };
    let mut uses: BTreeMap<_, _> = modules(&source()).into_iter().map(siblings).collect();
    assert!(uses["core/supervisor"].contains("core/backoff"));
    // Only a file that both uses another and is used by one can be part of a circle.
    loop {
        let before = uses.clone();
        uses.retain(|file, used| {
            used.iter().any(|it| before.contains_key(it))
                && before.values().any(|it| it.contains(file))
        });
        if uses.len() == before.len() {
            break;
        }
    }
    assert!(uses.is_empty(), "{:#?}", uses.keys());
}
