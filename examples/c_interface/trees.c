/* Builds a function that makes trees, runs it, and moves its objects with a collector that walks its roots.
 * It is C99, and C++ too.
 *
 *     cc trees.c $(pkg-config --cflags --libs springtail)
 */
#include <springtail.h>
#include <stdio.h>
#include <stdlib.h>

/* An odd ref is a leaf, and any other is the address of a node. */
typedef struct {
    springtail_ref left, right;
} Node;

enum { CAPACITY = 100, MOVED = 2 };

static Node *space;
static size_t used, collections, roots;

/* Copies a node to the new space, and leaves its new address behind. */
static void forward(springtail_ref *place, void *count) {
    Node *node;
    if (count) ++*(size_t *)count;
    if (*place & 1) return;
    node = (Node *)*place;
    if (node->left != MOVED) {
        space[used] = *node;
        node->left = MOVED;
        node->right = (springtail_ref)&space[used++];
    }
    *place = node->right;
}

static Node *new_space(void) {
    Node *nodes = (Node *)malloc(CAPACITY * sizeof(Node));
    if (!nodes) abort();
    return nodes;
}

/* Generated code passes its exit record, from which the walk finds every live ref. */
static Node *allocate(const void *exit) {
    if (used == CAPACITY) {
        Node *old = space;
        size_t scanned;
        space = new_space();
        used = 0;
        springtail_walk_roots(exit, forward, &roots);
        for (scanned = 0; scanned < used; scanned++) {
            forward(&space[scanned].left, NULL);
            forward(&space[scanned].right, NULL);
        }
        free(old);
        collections++;
        if (used == CAPACITY) abort();
    }
    return &space[used++];
}

/* tree(depth) = if depth == 0 then leaf else node(tree(depth - 1), tree(depth - 1)) */
static springtail_symbol define_tree(springtail_module *module, springtail_error **error) {
    const springtail_type word = SPRINGTAIL_WORD, ref = SPRINGTAIL_REF;
    springtail_signature signature = springtail_signature_of_types(module, SPRINGTAIL_C, &word, 1, &ref, 1, error);
    springtail_symbol import = springtail_declare_function(module, "allocate", SPRINGTAIL_IMPORT, signature, error);
    springtail_symbol tree = springtail_declare_function(module, "tree", SPRINGTAIL_EXPORT, signature, error);

    springtail_builder *b = springtail_builder_new(module, tree, error);
    springtail_block at_leaf = springtail_build_block(b, NULL, 0), at_node = springtail_build_block(b, NULL, 0);
    springtail_value depth = springtail_build_param(b, 0), exit = springtail_build_exit_frame(b);
    springtail_value zero = springtail_build_int(b, word, 0), one = springtail_build_int(b, word, 1);
    springtail_value leaf = springtail_build_int(b, ref, 1), less, left, right, node;
    springtail_build_branch(b, springtail_build_binary(b, SPRINGTAIL_EQ, depth, zero), at_leaf, at_node);

    springtail_build_in(b, at_leaf);
    springtail_build_return(b, &leaf, 1);

    springtail_build_in(b, at_node);
    less = springtail_build_binary(b, SPRINGTAIL_SUB, depth, one);
    left = springtail_build_call(b, tree, &less, 1);
    right = springtail_build_call(b, tree, &less, 1);
    node = springtail_build_call(b, import, &exit, 1);
    springtail_build_store(b, left, node, 0, 0, 0);
    springtail_build_store(b, right, node, 0, SPRINGTAIL_WORDS(1), 0);
    springtail_build_return(b, &node, 1);
    springtail_builder_finish(b, error);
    return tree;
}

static int count_leaves(springtail_ref tree) {
    return tree & 1 ? 1 : count_leaves(((Node *)tree)->left) + count_leaves(((Node *)tree)->right);
}

int main(void) {
    /* Once a call has failed, the rest do nothing. So one check serves them all. */
    springtail_error *error = NULL;
    springtail_module *module = springtail_module_new();
    springtail_symbol symbol = define_tree(module, &error);
    springtail_jit *jit = springtail_jit_new(module, NULL, &error);
    springtail_ref (*tree)(uintptr_t);
    int round, leaves = 0;
    springtail_jit_bind_function(jit, "allocate", (springtail_code *)allocate, &error);
    springtail_jit_finalize(jit, &error);
    tree = (springtail_ref(*)(uintptr_t))springtail_jit_function(jit, symbol, &error);
    if (error) {
        fprintf(stderr, "error: %s\n", springtail_error_message(error));
        return 1;
    }

    space = new_space();
    for (round = 0; round < 10; round++) leaves += count_leaves(tree(6));
    printf("%d leaves, after %d collections that found %d roots\n", leaves, (int)collections, (int)roots);

    free(space);
    springtail_jit_free(jit);
    springtail_module_free(module);
    return 0;
}
