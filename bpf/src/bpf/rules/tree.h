/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The ordered queue behind every choice the scheduler makes: an intrusive treap with its first
 * element cached. Equal keys keep their order of arrival. Insertion takes expected O(log n);
 * removal and stepping to the next element take expected O(1).
 */
#pragma once

#include "portable.h"

typedef struct pw_link __arena link_t;
typedef struct pw_tree __arena tree_t;

struct pw_link {
	link_t *left, *right, *up;
	u64 key;
	u32 rank;
	bool linked;
};

struct pw_tree {
	link_t *root, *first;
};

static inline void tree_replace_child(tree_t *tree, link_t *up, link_t *old, link_t *child)
{
	if (!up)
		tree->root = child;
	else if (up->left == old)
		up->left = child;
	else
		up->right = child;
	if (child)
		child->up = up;
}

/* Rotates @link above its parent. */
static inline void tree_lift(tree_t *tree, link_t *link)
{
	link_t *up = link->up, *inner;

	tree_replace_child(tree, up->up, up, link);
	if (up->left == link) {
		inner = up->left = link->right;
		link->right = up;
	} else {
		inner = up->right = link->left;
		link->left = up;
	}
	if (inner)
		inner->up = up;
	up->up = link;
}

static inline link_t *tree_next(link_t *link)
{
	link_t *next = link->right;

	if (next) {
		while (next->left && can_loop)
			next = next->left;
		return next;
	}
	while ((next = link->up) && next->right == link && can_loop)
		link = next;
	return next;
}

SUBPROG int tree_descend(tree_t *tree __arg_arena, link_t *link __arg_arena, u64 key)
{
	link_t *up, *at = tree->root;
	bool left;

	do {
		up = at;
		left = precedes(key, at->key);
		at = left ? at->left : at->right;
	} while (at && can_loop);
	link->up = up;
	if (!left)
		up->right = link;
	else
		up->left = link;
	if (left && tree->first == up)
		tree->first = link;
	while (link->up && link->up->rank < link->rank && can_loop)
		tree_lift(tree, link);
	return 0;
}

static inline void tree_insert(tree_t *tree, link_t *link, u64 key)
{
	link->left = link->right = link->up = NULL;
	link->key = key;
	link->linked = true;
	/* The address spreads equal keys; the key stops one shape from lasting. */
	link->rank = (((u64)link << 20 ^ (u64)link ^ key) * 0xd6e8feb86659fd93ULL) >> 32;
	if (tree->root)
		tree_descend(tree, link, key);
	else
		tree->root = tree->first = link;
}

SUBPROG int tree_splice_out(tree_t *tree __arg_arena, link_t *link __arg_arena)
{
	if (tree->first == link)
		tree->first = tree_next(link);
	while (link->left && link->right && can_loop)
		tree_lift(tree, link->left->rank > link->right->rank ? link->left : link->right);
	tree_replace_child(tree, link->up, link, link->left ?: link->right);
	return 0;
}

static inline bool tree_holds_one(tree_t *tree)
{
	link_t *root = tree->root;

	return !root->left && !root->right;
}

static inline void tree_remove(tree_t *tree, link_t *link)
{
	if (tree_holds_one(tree))
		tree->root = tree->first = NULL;
	else
		tree_splice_out(tree, link);
	link->linked = false;
}

SUBPROG int tree_reinsert(tree_t *tree __arg_arena, link_t *link __arg_arena, u64 key)
{
	tree_remove(tree, link);
	tree_insert(tree, link, key);
	return 0;
}

static inline void tree_move(tree_t *tree, link_t *link, u64 key)
{
	if (tree_holds_one(tree))
		link->key = key;
	else
		tree_reinsert(tree, link, key);
}
