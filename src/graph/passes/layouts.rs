//! Settles where images become channels-last.
//!
//! A convolution takes any layout and gives channels-last, and most other operators keep the layout that they are given. So
//! that needs no reorder, but for a value in another layout that several convolutions read: each would reorder it.

use super::rewriter::Rewriter;
use crate::graph::ir::Node;
use crate::graph::operators::OpType;

pub(super) fn share_reorders(graph: &mut Rewriter<'_>) {
    let is_conv = |node: &Node| matches!(node.op, OpType::Conv | OpType::ConvTranspose);
    let mut is_channels_last = vec![false; graph.values.len()];
    // By value, the places of the convolutions that read it as their input or as a residual, with the number of the input.
    let mut readers = vec![Vec::new(); graph.values.len()];
    for (place, node) in (0..graph.len()).filter_map(|place| Some((place, graph.node(place)?))) {
        let follows = node.op != OpType::Transpose
            && node.inputs.iter().flatten().any(|&value| is_channels_last[value]);
        node.outputs
            .iter()
            .flatten()
            .for_each(|&value| is_channels_last[value] = follows || is_conv(node));
        if is_conv(node) && !node.stages.iter().any(|stage| stage.is_view()) {
            for index in [0].into_iter().chain(node.op.schema().max_inputs..node.inputs.len()) {
                let value = node
                    .input(index)
                    .filter(|&value| !is_channels_last[value] && graph.constant(value).is_none());
                value.into_iter().for_each(|value| readers[value].push((place, index)));
            }
        }
    }
    let mut reorders = Vec::new();
    for (value, readers) in readers.into_iter().enumerate().filter(|(_, readers)| readers.len() > 1)
    {
        let reordered = graph.add_value(value);
        reorders.push((readers[0].0, Node::new(OpType::ChannelsLast, &[value], &[reordered])));
        readers.into_iter().for_each(|(place, index)| graph.redirect(place, index, reordered));
    }
    graph.insert(reorders);
}
