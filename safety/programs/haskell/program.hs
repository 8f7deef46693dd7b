import Control.Concurrent
import Control.Exception
import Control.Monad
import qualified Data.Map as Map
import System.Environment
import System.IO
import System.Mem
import System.Posix.Signals

table :: Int -> Int
table size = sum (Map.fromList [(show i, read (show i)) | i <- [1 .. size]])

attempt :: Show a => a -> IO ()
attempt value = (evaluate value >>= print) `catch` \problem -> print (problem :: SomeException)

main :: IO ()
main = do
  attempt (table 2000)
  hFlush stdout
  [scenario] <- getArgs
  results <- newEmptyMVar
  case scenario of
    "errors" -> do
      attempt (read "x" :: Int)
      attempt (1 `div` table 0)
      takeMVar results `catch` (\BlockedIndefinitelyOnMVar -> pure 0) >>= print
    "collect" -> do
      forM_ [1 .. 4] $ \i -> forkIO (evaluate (table (5000 + i)) <* performGC >>= putMVar results)
      replicateM 4 (takeMVar results) >>= print . sum
    "overflow" -> attempt (foldr (-) 0 [1 .. 3000000] :: Integer)
    "signal" -> do
      _ <- installHandler sigHUP (Catch (putMVar results 1)) Nothing
      raiseSignal sigHUP
      takeMVar results >>= print
    "crash" -> error "not a number"
    _ -> pure ()
