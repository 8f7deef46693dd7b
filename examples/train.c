// Input on which `tune-cc` trains the compiler: a little of everything that C programs do.
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct entry {
  struct entry *next;
  size_t count;
  char word[];
};

static struct entry *buckets[1024];
static size_t entries;

static uint32_t hash(const char *word) {
  uint32_t value = 2166136261u;
  while (*word) value = (value ^ (unsigned char)*word++) * 16777619u;
  return value;
}

static struct entry *intern(const char *word) {
  struct entry **link = &buckets[hash(word) % 1024];
  while (*link && strcmp((*link)->word, word) != 0) link = &(*link)->next;
  if (!*link) {
    if (!(*link = calloc(1, sizeof **link + strlen(word) + 1))) abort();
    strcpy((*link)->word, word);
    entries++;
  }
  return *link;
}

static void sort_by_count(struct entry **items, struct entry **scratch, size_t length) {
  if (length < 2) return;
  size_t middle = length / 2, left = 0, right = middle;
  sort_by_count(items, scratch, middle);
  sort_by_count(items + middle, scratch, length - middle);
  for (size_t i = 0; i < length; i++) {
    int take_left = right == length || (left < middle && items[left]->count >= items[right]->count);
    scratch[i] = items[take_left ? left++ : right++];
  }
  memcpy(items, scratch, length * sizeof *items);
}

static double sum(const char **text);

static double factor(const char **text) {
  switch (*(*text)++) {
    case '-': return -factor(text);
    case '+': return factor(text);
    case '#': return (double)entries;
    case '(': {
      double value = sum(text);
      *text += **text == ')';
      return value;
    }
    default: return strtod(*text - 1, (char **)text);
  }
}

static double product(const char **text) {
  double value = factor(text);
  while (**text == '*' || **text == '/') value = *(*text)++ == '*' ? value * factor(text) : value / factor(text);
  return value;
}

static double sum(const char **text) {
  double value = product(text);
  while (**text == '+' || **text == '-') value += product(text);
  return value;
}

int main(int argc, char **argv) {
  char word[64];
  size_t length = 0;
  for (int c; (c = getchar()) != EOF;) {
    if (isalpha(c) && length + 1 < sizeof word) {
      word[length++] = (char)tolower(c);
    } else if (length > 0) {
      word[length] = '\0';
      intern(word)->count++;
      length = 0;
    }
  }

  struct entry **ranked = calloc(2 * entries + 1, sizeof *ranked);
  if (!ranked) abort();
  size_t filled = 0;
  for (size_t i = 0; i < 1024; i++)
    for (struct entry *entry = buckets[i]; entry; entry = entry->next) ranked[filled++] = entry;
  sort_by_count(ranked, ranked + entries, entries);
  for (size_t i = 0; i < entries && i < 20; i++) printf("%8zu %s\n", ranked[i]->count, ranked[i]->word);

  for (int i = 1; i < argc; i++) {
    const char *text = argv[i];
    printf("%s = %g\n", argv[i], sum(&text));
  }
  free(ranked);
}
