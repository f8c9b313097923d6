//! The graph as a picture: ranks on a ring, a lettered list of edges beside it, the diagnosis below.

use std::collections::HashMap;
use std::f64::consts::{PI, TAU};

use super::graph::{Edge, Graph, Kind, Node};
use super::point::Point;

const MARGIN: f64 = 20.0;
const LINE: f64 = 20.0;
/// A generous mean width of a character.
const CHARACTER: f64 = 7.2;
/// The edges that get a letter and a line in the list. The others have only a tooltip.
const MOST_LISTED: usize = 16;
/// With more ranks than this, they are small and show only their number.
const MOST_NAMED: usize = 16;

/// Where the ranks are.
struct Ring {
    centre: Point,
    radius: f64,
    node_radius: f64,
    /// The distance along the ring from one rank to the next.
    spacing: f64,
    is_named: bool,
    angles: HashMap<usize, f64>,
    /// The rank in the middle, if there is one.
    hub: Option<usize>,
    /// The corner of the box around it that is opposite the picture's origin.
    corner: Point,
}

impl Ring {
    fn new(graph: &Graph) -> Self {
        let hub = hub(graph);
        let around = || graph.nodes.iter().filter(|node| Some(node.rank) != hub);
        let count = around().count() as f64;
        let is_named = graph.nodes.len() <= MOST_NAMED;
        let (node_radius, spacing) = match graph.nodes.len() {
            _ if is_named => (30.0, 105.0),
            ..=64 => (13.0, 46.0),
            _ => (3.5, 14.0),
        };
        let radius = (count * spacing / TAU).max(if hub.is_some() { 220.0 } else { 150.0 });
        let angle = |(place, node): (usize, &Node)| (node.rank, PI + TAU * place as f64 / count);
        // Names, and the loops of ranks that send to themselves, lie outside the ring.
        let half_width = radius + node_radius + 45.0;
        let half_height = if count <= 2.0 { 100.0 } else { half_width };
        let centre = Point(MARGIN + half_width, 2.0 * MARGIN + half_height);
        let corner = Point(centre.0 + half_width, centre.1 + half_height);
        let angles = around().enumerate().map(angle).chain(hub.map(|hub| (hub, 0.0))).collect();
        let spacing = TAU * radius / count;
        Self { centre, radius, node_radius, spacing, is_named, angles, hub, corner }
    }

    fn place(&self, rank: usize) -> Point {
        self.centre.step(self.angles[&rank], if self.hub == Some(rank) { 0.0 } else { self.radius })
    }

    fn node(&self, node: &Node) -> String {
        let (rank, radius, at @ Point(x, y)) = (node.rank, self.node_radius, self.place(node.rank));
        let circle = format!(
            r#"<circle cx="{x:.0}" cy="{y:.0}" r="{radius}" fill="{}" stroke="{}" stroke-width="{}"/>"#,
            node.fill,
            node.outline,
            if node.is_at_fault { 2 } else { 1 },
        );
        let (centred, number) = (r#" text-anchor="middle""#, rank.to_string());
        let small = r#" text-anchor="middle" font-size="11""#;
        let labels = if self.is_named {
            let outside = if y < self.centre.1 - 1.0 { -radius - 6.0 } else { radius + 14.0 };
            let name = if self.hub == Some(rank) { "" } else { node.name.as_str() };
            text(Point(x, y - 2.0), r#" text-anchor="middle" font-weight="bold""#, &number)
                + &text(Point(x, y + 12.0), small, &node.state)
                + &text(Point(x, y + outside), small, name)
        } else if radius > 10.0 {
            text(Point(x, y + 4.0), small, &number)
        } else {
            let angle = self.angles[&rank];
            let Point(x, y) = at.step(angle, 20.0);
            let turn = angle.to_degrees() + if angle.cos() < 0.0 { 180.0 } else { 0.0 };
            let turned =
                format!(r#"{centred} font-size="10" transform="rotate({turn:.0} {x:.0} {y:.0})""#);
            text(Point(x, y + 3.5), &turned, &number)
        };
        let tip = escape(&format!("rank {rank} {} {}", node.name, node.state));
        format!("<g><title>{tip}</title>{circle}{labels}</g>\n")
    }

    /// The path of the `nth` edge between two ranks, and a point on it for its letter.
    fn route(&self, edge: &Edge, nth: usize) -> (String, Point) {
        let (from, to, nth) = (self.place(edge.from), self.place(edge.to), nth as f64);
        if edge.from == edge.to {
            let (angle, reach) = (self.angles[&edge.from], self.node_radius + 40.0 + 14.0 * nth);
            let [start, end] = [-0.5, 0.5].map(|turn| from.step(angle + turn, self.node_radius));
            let [out, back] = [-0.5, 0.5].map(|turn| from.step(angle + turn, reach));
            let top = start.between(end, 0.5).between(out.between(back, 0.5), 0.75);
            return (format!("M{start} C{out} {back} {end}"), top);
        }
        // Every edge bows to its own right, so those in opposite directions keep apart.
        let (middle, length) = (from.between(to, 0.5), from.distance(to));
        let right = (to.1 - from.1).atan2(to.0 - from.0) + PI / 2.0;
        let bow = (length / 5.0).clamp(22.0, 42.0) * (0.5 + nth);
        let is_spoke = self.hub.is_some_and(|hub| hub == edge.from || hub == edge.to);
        let mut control = middle.step(right, if is_spoke { bow / 2.0 } else { bow });
        if !is_spoke && self.angles.len() > MOST_NAMED / 2 && length > 1.2 * self.spacing {
            // A chord between near ranks would hide under those between them.
            let most = if self.hub.is_some() { 0.3 } else { 0.6 };
            control = control.between(self.centre, (length / self.radius).min(most));
        }
        let (start, end) =
            (from.toward(control, self.node_radius), to.toward(control, self.node_radius + 1.0));
        let spot = start.between(control, 0.35).between(control.between(end, 0.35), 0.35);
        (format!("M{start} Q{control} {end}"), spot)
    }

    fn edges(&self, edges: &[Edge]) -> String {
        let (mut paths, mut letters, mut drawn) = (Vec::new(), String::new(), HashMap::new());
        for (n, edge) in edges.iter().enumerate() {
            let nth = drawn.entry((edge.from, edge.to)).and_modify(|nth| *nth += 1).or_insert(0);
            let (path, spot) = self.route(edge, *nth);
            paths.push(arrow(&path, edge.kind, &describe(edge)));
            if n < MOST_LISTED && self.node_radius > 10.0 {
                letters += &badge(spot, n, edge.kind);
            }
        }
        // The weightiest go on top.
        paths.into_iter().rev().collect::<String>() + &letters
    }
}

/// Among more than a few ranks, one that most edges touch.
fn hub(graph: &Graph) -> Option<usize> {
    let touching = |rank| graph.edges.iter().filter(|e| (e.from == rank) != (e.to == rank)).count();
    let ranks = graph.nodes.iter().map(|node| node.rank);
    let busiest = ranks.max_by_key(|&rank| touching(rank)).filter(|_| graph.nodes.len() > 5)?;
    (2 * touching(busiest) > graph.edges.len().max(8)).then_some(busiest)
}

pub fn draw(graph: &Graph) -> String {
    let ring = Ring::new(graph);
    let mut body = text(Point(MARGIN, MARGIN + 6.0), r#" font-weight="bold""#, &graph.title) + "\n";
    body += &ring.edges(&graph.edges);
    body.extend(graph.nodes.iter().map(|node| ring.node(node)));
    let (list, corner) = list(graph, Point(ring.corner.0 + MARGIN, 3.0 * MARGIN));
    body += &list;

    let title_width = MARGIN + 1.1 * CHARACTER * graph.title.chars().count() as f64;
    let (width, mut y) = (corner.0.max(title_width) + MARGIN, corner.1.max(ring.corner.1));
    let columns = ((width - 2.0 * MARGIN) / CHARACTER) as usize;
    for note in &graph.notes {
        for line in textwrap::wrap(note, columns) {
            y += LINE;
            body += &(text(Point(MARGIN, y), "", &line) + "\n");
        }
        y += LINE / 3.0;
    }
    let height = y + MARGIN;
    let head = if ring.node_radius > 10.0 { 11 } else { 7 };
    let markers = Kind::ALL.map(|kind| {
        format!(
            r#"<marker id="head{}" viewBox="0 0 10 10" refX="8" refY="5" markerUnits="userSpaceOnUse" markerWidth="{head}" markerHeight="{head}" orient="auto"><path d="M0,0 L10,5 L0,10 z" fill="{}"/></marker>"#,
            kind as usize,
            kind.colour()
        )
    });
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height:.0}" viewBox="0 0 {width:.0} {height:.0}" font-family="sans-serif" font-size="13">
<defs>{}</defs>
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#,
        markers.join("\n")
    )
}

/// The key and the first edges, and the far corner of their box.
fn list(graph: &Graph, Point(x, mut y): Point) -> (String, Point) {
    let (mut list, mut widest) = (String::new(), 20);
    for kind in Kind::ALL {
        list += &arrow(&format!("M{} h34", Point(x, y - 4.0)), kind, kind.name());
        list += &text(Point(x + 44.0, y), "", kind.name());
        y += LINE;
    }
    for (n, edge) in graph.edges.iter().take(MOST_LISTED).enumerate() {
        let line = describe(edge);
        y += LINE;
        list +=
            &(badge(Point(x + 8.0, y - 4.0), n, edge.kind) + &text(Point(x + 24.0, y), "", &line));
        widest = widest.max(line.chars().count());
    }
    if let Some(more @ 1..) = graph.edges.len().checked_sub(MOST_LISTED) {
        y += LINE;
        list += &text(Point(x + 24.0, y), "", &format!("and {more} more: point at one to read it"));
        widest = widest.max(40);
    }
    (list + "\n", Point(x + 24.0 + CHARACTER * widest as f64, y + LINE))
}

fn describe(edge: &Edge) -> String {
    format!("{} → {}: {}", edge.from, edge.to, edge.label)
}

fn arrow(path: &str, kind: Kind, tip: &str) -> String {
    let look = match kind {
        Kind::Cycle => r#"stroke-width="3" class="cycle""#,
        Kind::Awaited => r#"stroke-width="1.2" stroke-dasharray="5 3""#,
        Kind::Pending | Kind::Unexpected => r#"stroke-width="1.5""#,
    };
    let (colour, head, tip) = (kind.colour(), kind as usize, escape(tip));
    format!(
        r#"<path d="{path}" fill="none" stroke="{colour}" {look} marker-end="url(#head{head})"><title>{tip}</title></path>"#
    ) + "\n"
}

fn badge(Point(x, y): Point, n: usize, kind: Kind) -> String {
    let look = r#" text-anchor="middle" font-size="11" fill="white""#;
    // Letters, since ranks have the numbers.
    let letter = char::from(b'a' + n as u8).to_string();
    format!(r#"<circle cx="{x:.0}" cy="{y:.0}" r="8" fill="{}"/>"#, kind.colour())
        + &text(Point(x, y + 3.5), look, &letter)
}

fn text(Point(x, y): Point, attributes: &str, text: &str) -> String {
    format!(r#"<text x="{x:.0}" y="{y:.0}"{attributes}>{}</text>"#, escape(text))
}

/// The graph's strings are already printable, and none goes in an attribute.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
