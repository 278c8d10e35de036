/* CUDA graphs, through the driver, so that the example builds with no toolkit. A runtime that links to CUDA calls
 * cudaStreamBeginCapture and its kin instead. */
#ifndef GRAPH_H
#define GRAPH_H

/* A stream on that GPU, ordered with the default one. */
void *stream_open(int gpu);
void stream_close(void *stream, int gpu);

/* What is queued on the stream between these two becomes a graph, and does not run. */
void graph_begin(void *stream);
void *graph_end(void *stream);

void graph_launch(void *graph, void *stream);
void graph_destroy(void *graph);

#endif
