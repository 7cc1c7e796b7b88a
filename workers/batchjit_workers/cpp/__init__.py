"""Read C++ and the preprocessor's options without a compiler. The parent uses these too.

What they find chooses what to try, or words a warning. A result rests on the compiler alone.
"""
