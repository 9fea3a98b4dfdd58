//! Prints control-flow graphs for Graphviz.

use super::print_inst::{Printer, commas};
use crate::{Block, Function, Module, Op};

/// The control-flow graph of each function, as one Graphviz `digraph`. Cold blocks are dashed, and so
/// are the edges to handlers.
pub fn dot(module: &Module) -> String {
    let mut out = String::from("digraph module {\n    node [shape=box, fontname=monospace];\n");
    for (number, (id, function)) in module.functions().enumerate() {
        let printer = Printer::whole(module, id, function);
        out += &format!("    subgraph cluster_{number} {{\n        label={};\n", string(&printer.header(id)));
        for block in function.blocks().iter() {
            let node = |block: Block| format!("f{number}_{}", block.index());
            let style = if function.is_cold(block) { ", style=dashed" } else { "" };
            out += &format!("        {} [label={}{style}];\n", node(block), string(&printer.block(block)));
            for (edge, label) in function.successors(block).iter().zip(edge_labels(function, block)) {
                let to = node(function.edge(edge).to);
                out += &format!("        {} -> {to} [label={}];\n", node(block), string(&label));
            }
            if let Some(handler) = function.handler(block) {
                out += &format!(
                    "        {} -> {} [label=\"catch\", style=dashed];\n",
                    node(block),
                    node(handler)
                );
            }
        }
        out += "    }\n";
    }
    out + "}\n"
}

/// When each edge of the terminator of `block` is taken.
fn edge_labels(function: &Function, block: Block) -> Vec<String> {
    match function.body(block).iter().next_back().map(|last| function.inst(last).op) {
        Some(Op::Branch(_)) => vec!["nonzero".into(), "zero".into()],
        Some(Op::Guard(..)) => vec!["holds".into(), "invalid".into()],
        Some(Op::Switch(table, edges)) => {
            let mut labels = vec![Vec::new(); edges.len()];
            labels[0].push("default".into());
            for case in function.cases(table) {
                labels[case.edge as usize].push(case.value.to_string());
            }
            labels.into_iter().map(commas).collect()
        }
        Some(Op::Jump(_)) => vec![String::new()],
        _ => Vec::new(),
    }
}

/// `text` as a label whose lines are aligned left. Graphviz reads HTML entities even in plain labels, and can neither
/// read nor lay out a very long line, so that is wrapped.
fn string(text: &str) -> String {
    const WIDTH: usize = 400;
    let (mut out, mut column) = (String::from('"'), 0);
    for character in text.chars() {
        if character == '\n' || column == WIDTH {
            out += "\\l";
            column = 0;
        }
        match character {
            '\n' => continue,
            '\\' | '"' => out.extend(['\\', character]),
            '&' => out += "&amp;",
            _ => out.push(character),
        }
        column += 1;
    }
    out + "\""
}
