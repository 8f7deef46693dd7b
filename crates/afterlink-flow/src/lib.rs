//! Control-flow queries, block frequency, flow inference and code layout on any graph.
