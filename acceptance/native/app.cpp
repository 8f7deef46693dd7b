// `app FILE` prints how often each word occurs.
#include <fstream>
#include <iostream>
#include <map>
#include <string>

std::map<std::string, long> count_words(std::istream &text);

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  std::ifstream text(argv[1]);
  for (const auto &[word, count] : count_words(text)) std::cout << count << ' ' << word << '\n';
}
