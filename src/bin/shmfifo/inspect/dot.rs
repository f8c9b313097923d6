//! The graph in Graphviz's language.

use super::graph::{Graph, Kind};

/// With more edges than this, their labels become tooltips.
const MOST_LABELS: usize = 20;
/// With more ranks than this, they show only their number.
const MOST_NAMED: usize = 32;

pub fn draw(graph: &Graph) -> String {
    let notes = graph.notes.iter().flat_map(|note| textwrap::wrap(note, 100));
    let caption: String = notes.map(|line| escape(&line) + "\\l").collect();
    let is_small = graph.edges.len() <= MOST_LABELS;
    let key = Kind::ALL.map(|kind| format!("{}: {}", look(kind).0, kind.name())).join("; ");
    // Ranks in rows would make a long cycle one tall column.
    let layout = if is_small { "dot" } else { "circo" };
    let title = escape(&graph.title);
    let mut lines = vec![
        "digraph shmfifo {".into(),
        format!("  layout={layout}; outputorder=edgesfirst; nodesep=0.4; mindist=0.6"),
        format!("  fontname=Helvetica; label=\"\\l{title}\\l{key}\\l\\l{caption}\""),
        "  node [fontname=Helvetica, style=filled]; edge [fontname=Helvetica, fontsize=11]".into(),
    ];
    for node in &graph.nodes {
        let (rank, fill, outline) = (node.rank, node.fill, node.outline);
        let name = if node.name.is_empty() { "" } else { &(escape(&node.name) + "\\n") };
        let label = match graph.nodes.len() {
            ..=MOST_NAMED => format!("rank {rank}\\n{name}{}", node.state),
            _ => rank.to_string(),
        };
        lines.push(format!(
            "  {rank} [label=\"{label}\", fillcolor=\"{fill}\", color=\"{outline}\"]"
        ));
    }
    for edge in &graph.edges {
        let (colour, style) = (edge.kind.colour(), look(edge.kind).1);
        lines.push(format!(
            "  {} -> {} [{}=\" {} \", color=\"{colour}\", fontcolor=\"{colour}\", {style}]",
            edge.from,
            edge.to,
            if is_small { "label" } else { "tooltip" },
            escape(&edge.label),
        ));
    }
    lines.join("\n") + "\n}\n"
}

/// An edge's look, in words and in attributes.
fn look(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Pending => ("blue", "penwidth=1.5"),
        Kind::Unexpected => ("green", "penwidth=1.5"),
        Kind::Awaited => ("dashed", "style=dashed"),
        Kind::Cycle => ("thick red", "penwidth=3, class=cycle"),
    }
}

/// Graphviz reads entities and backslashes even within quotes.
fn escape(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
}
