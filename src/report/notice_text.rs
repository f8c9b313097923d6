//! The text in a rank's notice. It is lines of fields, with tabs between the fields.
//!
//! | First field | The others |
//! |---|---|
//! | `call` | text, place, detail, collective, agreement, and `last` or nothing |
//! | `needs` | the last call's [`Needs`]: ranks, group, its name, number and lock |
//! | `site` | one of that call's [`Site`]s: path, version, address, names, and pointers as `REGISTER=ADDRESS` |
//! | `from` | one of its callers |
//! | `cure` | its text |
//! | `wait` | the label of the operation that is waited for: context, purpose and peer |
//! | `groups` | none. The groups have labels, of which as many follow as fit |
//! | `=`, `-` | the next group's label, or that it has none |

use super::labels::{Call, Label, Needs};
use super::site::Site;

/// The most bytes of a field.
const MOST_FIELD: usize = 400;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NoticeText {
    pub calls: Vec<Call>,
    pub cure: Option<String>,
    pub label: Option<Label>,
    /// A label for each group, in their order, if the embedder gives any.
    pub labels: Option<Vec<Option<Label>>>,
}

fn line(fields: &[&str]) -> String {
    let field =
        |text: &&str| text[..text.floor_char_boundary(MOST_FIELD)].replace(char::is_control, " ");
    Vec::from_iter(fields.iter().map(field)).join("\t") + "\n"
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

fn number(field: Option<impl ToString>) -> String {
    field.map(|number| number.to_string()).unwrap_or_default()
}

fn label_line(kind: &str, label: &Label) -> String {
    line(&[kind, &label.context, text(&label.purpose), &number(label.peer)])
}

fn call_lines(call: &Call) -> impl Iterator<Item = String> {
    let (collective, last) = (number(call.collective), if call.is_last { "last" } else { "" });
    let [place, detail, agreement] = [&call.place, &call.detail, &call.agreement].map(text);
    let needs = call.needs.iter().map(|Needs { ranks, group, number, lock }| {
        line(&[
            "needs",
            ranks,
            &group.0.to_string(),
            &group.1,
            &number.to_string(),
            &lock.to_string(),
        ])
    });
    let callers = call.callers.iter().map(|caller| line(&["from", caller]));
    std::iter::once(line(&["call", &call.text, place, detail, &collective, agreement, last]))
        .chain(needs)
        .chain(call.sites.iter().map(site_line))
        .chain(callers)
}

fn site_line(site: &Site) -> String {
    let [version, pc] = [site.version, site.pc].map(|number| number.to_string());
    let pointers =
        Vec::from_iter(site.pointers.iter().map(|(register, to)| format!("{register}={to}")));
    line(&["site", &site.path, &version, &pc, &site.entry.join(" "), &pointers.join(" ")])
}

fn parse_site(fields: &[&str]) -> Option<Site> {
    let &[path, version, pc, entry, pointers] = fields else { return None };
    let pointer = |pair: &str| {
        let (register, to) = pair.split_once('=')?;
        register.parse().ok().zip(to.parse().ok())
    };
    Some(Site {
        path: path.into(),
        version: version.parse().ok()?,
        pc: pc.parse().ok()?,
        entry: entry.split_whitespace().map(String::from).collect(),
        pointers: pointers.split(' ').filter_map(pointer).collect(),
    })
}

impl NoticeText {
    /// As many whole lines as fit in `room` bytes. One that is empty takes no memory.
    pub fn write(&self, room: usize) -> String {
        let labels = self.labels.iter().flatten();
        let lines = (self.labels.iter().map(|_| line(&["groups"])))
            .chain(self.label.iter().map(|label| label_line("wait", label)))
            .chain(self.cure.iter().map(|cure| line(&["cure", cure])))
            .chain(self.calls.iter().flat_map(call_lines))
            .chain(labels.map(|label| label.as_ref().map_or(line(&["-"]), |l| label_line("=", l))));
        let mut len = 0;
        let fits = |line: &String| {
            len += line.len();
            len <= room
        };
        lines.take_while(fits).collect()
    }

    /// Reads what `write` wrote, and passes over any line that it cannot have.
    pub fn parse(lines: &str) -> Self {
        let some = |field: &str| (!field.is_empty()).then(|| field.to_owned());
        let label = |context: &str, purpose, peer: &str| {
            Some(Label { context: context.into(), purpose: some(purpose), peer: peer.parse().ok() })
        };
        let mut read = Self::default();
        for line in lines.lines() {
            match (&Vec::from_iter(line.split('\t'))[..], &mut read.labels) {
                (&["call", text, place, detail, collective, agreement, last], _) => {
                    read.calls.push(Call {
                        text: text.into(),
                        place: some(place),
                        detail: some(detail),
                        collective: collective.parse().ok(),
                        agreement: some(agreement),
                        is_last: !last.is_empty(),
                        ..Call::default()
                    });
                }
                (["site", fields @ ..], _) if let Some(call) = read.calls.last_mut() => {
                    call.sites.extend(parse_site(fields))
                }
                (&["from", caller], _) if let Some(call) = read.calls.last_mut() => {
                    call.callers.push(caller.into())
                }
                (&["needs", ranks, group, name, number, lock], _)
                    if let Some(call) = read.calls.last_mut() =>
                {
                    let [group, number, lock] =
                        [group, number, lock].map(|id| id.parse().unwrap_or(0));
                    call.needs = Some(Needs {
                        ranks: ranks.into(),
                        group: (group, name.into()),
                        number,
                        lock,
                    })
                }
                (&["cure", cure], _) => read.cure = some(cure),
                (&["wait", context, purpose, peer], _) => {
                    read.label = label(context, purpose, peer)
                }
                (&["groups"], labels) => *labels = Some(Vec::new()),
                (&["=", context, purpose, peer], Some(labels)) => {
                    labels.push(label(context, purpose, peer))
                }
                (&["-"], Some(labels)) => labels.push(None),
                _ => {}
            }
        }
        read
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> NoticeText {
        let label = Label { context: "world".into(), purpose: Some("a sum".into()), peer: Some(3) };
        let call = Call {
            text: "sum(world)".into(),
            place: Some("main at a.c:7".into()),
            callers: vec!["run at a.py:2".into()],
            needs: Some(Needs {
                ranks: "0:2:4 9".into(),
                group: (7, "world".into()),
                number: 6,
                lock: 8,
            }),
            sites: vec![
                Site {
                    path: "/a b/c".into(),
                    version: 1,
                    pc: 2,
                    entry: vec!["sum".into(), "sum_".into()],
                    pointers: vec![(3, 4), (5, 6)],
                },
                Site::default(),
            ],
            collective: Some(9),
            is_last: true,
            ..Call::default()
        };
        let labels = Some(vec![None, Some(label.clone())]);
        NoticeText { calls: vec![call], cure: Some("raise it".into()), label: Some(label), labels }
    }

    #[test]
    fn a_text_reads_as_it_was_written_and_loses_its_last_labels_first() {
        let (whole, mut expected) = (sample().write(4096), sample());
        assert_eq!(NoticeText::parse(&whole), expected);
        expected.labels = Some(vec![None]);
        assert_eq!(NoticeText::parse(&sample().write(whole.len() - 1)), expected);
    }

    #[test]
    fn no_text_can_break_out_of_its_field() {
        let hostile = NoticeText {
            cure: Some(format!("a\ngroups\t{}", "é".repeat(500))),
            ..NoticeText::default()
        };
        let read = NoticeText::parse(&hostile.write(4096));
        assert_eq!(read.cure.unwrap(), format!("a groups {}", "é".repeat(195)));
        assert_eq!(read.labels, None);
    }
}
